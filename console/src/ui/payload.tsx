// An event's data or metadata. Only the start of a large one is drawn, and the whole can be downloaded.

import { Copy, Download } from "lucide-preact";
import { useMemo } from "preact/hooks";
import { bytes, hex } from "../format";
import { jsonError, layOut } from "../json";
import { Button } from "./button";
import { showDone, showFailure } from "./dialog";

const TEXT_BYTES_MAX = 32 << 10;
const HEX_BYTES_MAX = 1 << 10;
const HEX_LINE_BYTES = 16;

/** The start of the data, or `undefined` if that is not text. */
export function textOf(data: Uint8Array, bytesMax: number): string | undefined {
  try {
    // As a stream, so that a character which the limit cuts in two is no error.
    const stream = data.length > bytesMax;
    const text = new TextDecoder("utf-8", { fatal: true }).decode(data.subarray(0, bytesMax), { stream });
    return /[^\P{Cc}\t\r\n]/u.test(text) ? undefined : text;
  } catch {
    return undefined;
  }
}

function hexDump(data: Uint8Array): string {
  const lines = [];
  for (let start = 0; start < data.length; start += HEX_LINE_BYTES) {
    const line = data.subarray(start, start + HEX_LINE_BYTES);
    const letters = Array.from(line, (byte) => (byte >= 32 && byte < 127 ? String.fromCharCode(byte) : "."));
    const place = start.toString(16).padStart(4, "0");
    lines.push(`${place}  ${hex(line, " ").padEnd(HEX_LINE_BYTES * 3)} ${letters.join("")}`);
  }
  return lines.join("\n");
}

function describe(data: Uint8Array) {
  const text = textOf(data, TEXT_BYTES_MAX);
  if (text === undefined) {
    return { kind: "Binary", shown: HEX_BYTES_MAX, content: hexDump(data.subarray(0, HEX_BYTES_MAX)) };
  }
  const isJson = data.length > TEXT_BYTES_MAX ? /^\s*[{[]/.test(text) : !jsonError(text);
  if (!isJson) return { kind: "Text", shown: TEXT_BYTES_MAX, content: text };
  const content = layOut(text).map(({ kind, text }, index) =>
    kind === "plain" ? (
      text
    ) : (
      <span key={index} class={`json-${kind}`}>
        {text}
      </span>
    ),
  );
  return { kind: "JSON", shown: TEXT_BYTES_MAX, content };
}

function download(data: Uint8Array, name: string): void {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([data.slice()], { type: "application/octet-stream" }));
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

/** Browsers give the clipboard only to pages on TLS or on loopback. */
export function CopyButton({ title, text }: { title: string; text: () => string }) {
  const copy = () => navigator.clipboard.writeText(text()).then(() => showDone("Copied."), showFailure);
  return isSecureContext && <Button quiet icon={Copy} title={title} onClick={copy} />;
}

interface Props {
  label: string;
  data: Uint8Array;
  /** The name of its download, without an extension. */
  file: string;
}

export function Payload({ label, data, file }: Props) {
  const { kind, shown, content } = useMemo(() => describe(data), [data]);
  const extension = { JSON: "json", Text: "txt" }[kind] ?? "bin";
  return (
    <section class="payload" aria-label={label}>
      <header>
        <h3>{label}</h3>
        <span class="muted grow">
          {data.length === 0 ? "Empty" : `${kind} · ${bytes(data.length)}`}
          {data.length > shown && ` · showing the first ${bytes(shown)}`}
        </span>
        {data.length > 0 && kind !== "Binary" && (
          <CopyButton title={`Copy ${label.toLowerCase()}`} text={() => new TextDecoder().decode(data)} />
        )}
        {data.length > 0 && (
          <Button
            quiet
            icon={Download}
            title={`Download ${label.toLowerCase()}`}
            onClick={() => download(data, `${file}.${extension}`)}
          />
        )}
      </header>
      {data.length > 0 && <pre class={kind === "Binary" ? "hex" : undefined}>{content}</pre>}
    </section>
  );
}
