// Numbers, times and ids as text, and back. 64-bit integers are never turned into doubles on the way.

import { type Duration, type Timestamp, timestampMs } from "@bufbuild/protobuf/wkt";

const GROUPED = new Intl.NumberFormat("en-US");
const UINT64_MAX = 2n ** 64n - 1n;

export const NONE = "–";

export function count(value: bigint | number): string {
  return GROUPED.format(value);
}

export function plural(value: bigint | number, noun: string): string {
  return `${count(value)} ${noun}${Number(value) === 1 ? "" : "s"}`;
}

export function bytes(size: number): string {
  if (size < 1024) return `${size} B`;
  return size < 1 << 20 ? `${(size / 1024).toFixed(1)} KiB` : `${(size / (1 << 20)).toFixed(1)} MiB`;
}

export function secondsOf(duration?: Duration): number {
  return duration ? Number(duration.seconds) + duration.nanos / 1e9 : 0;
}

/** Its two largest units, as in `3 h 20 min`. */
export function span(seconds: number): string {
  if (seconds <= 0) return "0 s";
  if (seconds < 1) return `${Math.floor(seconds * 1000)} ms`;
  const whole = Math.floor(seconds);
  const parts = [
    [Math.floor(whole / 86_400), "d"],
    [Math.floor(whole / 3_600) % 24, "h"],
    [Math.floor(whole / 60) % 60, "min"],
    [whole % 60, "s"],
  ] as const;
  const first = parts.findIndex(([amount]) => amount > 0);
  const shown = parts.slice(first, first + 2).filter(([amount]) => amount > 0);
  return shown.map(([amount, unit]) => `${amount} ${unit}`).join(" ");
}

/** Its largest unit, and at least a second. */
export function roughly(seconds: number): string {
  return span(Math.max(1, seconds)).split(" ").slice(0, 2).join(" ");
}

/** In the browser's time zone, as `2026-03-01 14:05:09.120`. */
export function localTime(time: Timestamp): string {
  const date = new Date(timestampMs(time));
  const shifted = new Date(date.getTime() - date.getTimezoneOffset() * 60_000);
  return shifted.toISOString().replace("T", " ").replace("Z", "");
}

/** With every microsecond. */
export function utcTime(time: Timestamp): string {
  const micros = String(Math.floor(time.nanos / 1000)).padStart(6, "0");
  return new Date(Number(time.seconds) * 1000).toISOString().replace("000Z", `${micros}Z`);
}

export function hex(data: Uint8Array, separator = ""): string {
  return Array.from(data, (byte) => byte.toString(16).padStart(2, "0")).join(separator);
}

export function uuid(id: Uint8Array): string {
  return hex(id).replace(/^(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
}

export function parseUuid(text: string): Uint8Array {
  const digits = text.trim().replaceAll("-", "");
  if (!/^[0-9a-f]{32}$/i.test(digits)) throw new Error(`'${text}' is not an event id, which is a UUID.`);
  return Uint8Array.from(digits.match(/../g) ?? [], (pair) => Number.parseInt(pair, 16));
}

export function parseCount(text: string): bigint {
  if (!/^\d+$/.test(text) || BigInt(text) > UINT64_MAX) {
    throw new Error(`'${text}' is not a whole number from 0 to ${UINT64_MAX}.`);
  }
  return BigInt(text);
}

export function parseTime(text: string): Date {
  const date = new Date(text);
  if (Number.isNaN(date.getTime())) throw new Error(`'${text}' is not a time.`);
  return date;
}
