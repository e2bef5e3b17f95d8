// What shows in place of data: while it loads, when it fails, and when there is none.

import { CircleAlert, Info, type LucideIcon } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { ErrorCode } from "../generated/leat/v1/errors_pb";
import { type Query, refresh } from "../query";
import { Button } from "./button";
import type { Tone } from "./layout";

/** Failures that say how things are. What was loaded before them is wrong now, and not merely old. */
const FINAL = [
  ErrorCode.PERMISSION_DENIED,
  ErrorCode.GROUP_NOT_FOUND,
  ErrorCode.INDEX_NOT_FOUND,
  ErrorCode.STREAM_TOMBSTONED,
];

export function Loaded<T>({
  query,
  children,
}: {
  query: Query<T>;
  children: (data: T) => ComponentChildren;
}) {
  const { failure } = query;
  const isFinal = failure !== undefined && FINAL.includes(failure.code);
  const data = isFinal ? undefined : query.data;
  return (
    <>
      {failure && (
        <Notice
          tone={failure.code === ErrorCode.PERMISSION_DENIED ? "quiet" : "bad"}
          action={!isFinal && <Button onClick={refresh}>Try again</Button>}
        >
          {data !== undefined && <strong>This is out of date. </strong>}
          {sentence(failure.message)}
        </Notice>
      )}
      {data !== undefined ? children(data) : !failure && <Loading />}
    </>
  );
}

/** The server's messages start in lower case and have no full stop. */
export function sentence(message: string): string {
  return message.charAt(0).toUpperCase() + message.slice(1) + (/[.!?]$/.test(message) ? "" : ".");
}

function Loading() {
  return (
    <div class="loading" role="status" aria-label="Loading">
      <span />
      <span />
      <span />
    </div>
  );
}

interface NoticeProps {
  tone: Tone;
  action?: ComponentChildren;
  children: ComponentChildren;
}

export function Notice({ tone, action, children }: NoticeProps) {
  const Icon = tone === "bad" || tone === "warn" ? CircleAlert : Info;
  return (
    <div class={`notice ${tone}`} role={tone === "bad" ? "alert" : "note"}>
      <Icon size={16} />
      <p class="grow">{children}</p>
      {action}
    </div>
  );
}

interface EmptyProps {
  icon?: LucideIcon;
  title: string;
  children?: ComponentChildren;
}

export function Empty({ icon: Icon, title, children }: EmptyProps) {
  return (
    <div class="empty">
      {Icon && <Icon size={22} />}
      <strong>{title}</strong>
      {children && <div class="muted">{children}</div>}
    </div>
  );
}
