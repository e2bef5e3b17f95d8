import type { LucideIcon } from "lucide-preact";
import type { ComponentChildren } from "preact";

interface Props {
  children?: ComponentChildren;
  icon?: LucideIcon;
  /** Names a button that has only an icon. */
  title?: string;
  /** Makes it a link. */
  href?: string;
  onClick?: () => void;
  submit?: boolean;
  disabled?: boolean;
  primary?: boolean;
  danger?: boolean;
  quiet?: boolean;
  class?: string;
  /** The key that presses it: `[` or `]`. */
  shortcut?: string;
}

export function Button({ children, icon: Icon, title, href, onClick, submit, disabled, ...look }: Props) {
  const classes = [
    "button",
    look.primary && "primary",
    look.danger && "danger",
    look.quiet && "quiet",
    look.class,
  ];
  const shared = {
    class: classes.filter(Boolean).join(" "),
    title,
    "aria-label": title,
    "aria-keyshortcuts": look.shortcut,
  };
  const content = (
    <>
      {Icon && <Icon size={15} />}
      {children}
    </>
  );
  return href && !disabled ? (
    <a {...shared} href={href}>
      {content}
    </a>
  ) : (
    <button {...shared} type={submit ? "submit" : "button"} onClick={onClick} disabled={disabled}>
      {content}
    </button>
  );
}
