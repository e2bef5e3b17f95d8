// The parts that pages are laid out with.

import { type Timestamp, timestampNow } from "@bufbuild/protobuf/wkt";
import type { ComponentChildren } from "preact";
import { useEffect, useRef } from "preact/hooks";
import { localTime, NONE, roughly, utcTime } from "../format";
import { secondsSince } from "../log";

export type Tone = "good" | "warn" | "bad" | "info" | "quiet";

interface PageProps {
  title: string;
  /** The pages above this one, each as its label and its address. */
  trail?: [string, string][];
  badge?: ComponentChildren;
  subtitle?: ComponentChildren;
  actions?: ComponentChildren;
  children: ComponentChildren;
}

export function Page({ title, trail, badge, subtitle, actions, children }: PageProps) {
  const heading = useRef<HTMLHeadingElement>(null);
  useEffect(() => {
    document.title = `${title} · Leat`;
  }, [title]);
  // The browser does neither of these for a change of the fragment.
  useEffect(() => {
    scrollTo(0, 0);
    heading.current?.focus({ preventScroll: true });
  }, []);
  return (
    <>
      <header class="page-head">
        <div>
          {trail && (
            <nav class="trail" aria-label="Breadcrumb">
              {trail.map(([label, href]) => (
                <a key={href} href={href} class="clip">
                  {label}
                </a>
              ))}
            </nav>
          )}
          <div class="row">
            <h1 ref={heading} tabIndex={-1}>
              {title}
            </h1>
            {badge}
          </div>
          {subtitle && <p class="muted">{subtitle}</p>}
        </div>
        <div class="row">{actions}</div>
      </header>
      {children}
    </>
  );
}

interface CardProps {
  title?: string;
  note?: ComponentChildren;
  actions?: ComponentChildren;
  children: ComponentChildren;
}

export function Card({ title, note, actions, children }: CardProps) {
  return (
    <section class="card" aria-label={title}>
      {title && (
        <header>
          <h2>{title}</h2>
          <span class="muted grow">{note}</span>
          <div class="row">{actions}</div>
        </header>
      )}
      {children}
    </section>
  );
}

export function Badge({
  tone,
  title,
  children,
}: {
  tone: Tone;
  title?: string;
  children: ComponentChildren;
}) {
  return (
    <span class={`badge ${tone}`} title={title}>
      {children}
    </span>
  );
}

interface StatProps {
  label: string;
  value: ComponentChildren;
  note?: ComponentChildren;
  tone?: Tone;
}

/** One figure. Put several in a `div` of the class `stats`. */
export function Stat({ label, value, note, tone }: StatProps) {
  return (
    <dl class="stat">
      <dt>{label}</dt>
      <dd class={`figure ${tone ?? ""}`}>{value}</dd>
      {note && <dd class="muted">{note}</dd>}
    </dl>
  );
}

/** Labelled values. Those that are `undefined` are left out. */
export function Facts({ of }: { of: Record<string, ComponentChildren> }) {
  const given = Object.entries(of).filter(([, value]) => value !== undefined);
  return (
    <dl class="facts">
      {given.map(([label, value]) => (
        <div key={label}>
          <dt>{label}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}

export function Time({ at }: { at?: Timestamp }) {
  if (!at) return NONE;
  const [day, time] = localTime(at).split(" ");
  const isToday = localTime(timestampNow()).startsWith(`${day} `);
  return (
    <time dateTime={utcTime(at)} title={utcTime(at)}>
      {!isToday && <span class="muted day">{day} </span>}
      {time}
    </time>
  );
}

export function Ago({ at }: { at?: Timestamp }) {
  if (!at) return NONE;
  const seconds = secondsSince(at);
  return (
    <time dateTime={utcTime(at)} title={localTime(at)}>
      {seconds < 1 ? "just now" : `${roughly(seconds)} ago`}
    </time>
  );
}
