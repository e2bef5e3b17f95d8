// Names and reasons come from anyone. Characters that hide, or that reverse the text after them, are drawn as escapes,
// so that one stream cannot pass for another.

import { type ComponentChildren, options } from "preact";

const INVISIBLE = /[^\P{Cc}\t\r\n]|[\u00ad\u200b\u2028-\u202e\u2060\u2066-\u2069\ufeff]/gu;

function revealed(children: ComponentChildren): ComponentChildren {
  if (Array.isArray(children)) return children.map(revealed);
  return typeof children === "string" ? escaped(children) : children;
}

export function escaped(text: string): string {
  return text.replace(INVISIBLE, (found) => `\\u${found.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

/** It applies to all text that is drawn, so no page can forget it. Addresses, forms and downloads keep the original. */
export function revealInvisibleText(): void {
  const previous = options.vnode;
  options.vnode = (vnode) => {
    if (vnode.props?.children) vnode.props.children = revealed(vnode.props.children);
    previous?.(vnode);
  };
}
