// Lays JSON out without parsing it, so numbers keep every digit and keys their order, and a cut-off text works too.

export type TokenKind = "key" | "string" | "number" | "word" | "plain";

export interface Token {
  kind: TokenKind;
  text: string;
}

const TOKEN = /"(?:[^"\\]|\\.)*"?|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:"]+/gs;
/** Deeper levels are not indented further, or the output could grow with the square of the input. */
const DEPTH_MAX = 16;

export function layOut(json: string): Token[] {
  const tokens: Token[] = [];
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(Math.max(0, Math.min(depth, DEPTH_MAX)))}`;
  const plain = (text: string) => {
    const last = tokens.at(-1);
    if (last?.kind === "plain") last.text += text;
    else tokens.push({ kind: "plain", text });
  };
  for (const [text] of json.matchAll(TOKEN)) {
    if (text === "{" || text === "[") {
      depth++;
      plain(text + newLine());
    } else if (text === "}" || text === "]") {
      depth--;
      plain(newLine() + text);
    } else if (text === ",") {
      plain(text + newLine());
    } else if (text === ":") {
      const last = tokens.at(-1);
      if (last?.kind === "string") last.kind = "key";
      plain(": ");
    } else if (/^[{[]/.test(text)) {
      plain(text.replace(/\s/g, ""));
    } else {
      tokens.push({ kind: text.startsWith('"') ? "string" : /^[-\d]/.test(text) ? "number" : "word", text });
    }
  }
  return tokens;
}

/** Why the text is not JSON, or `undefined` if it is. */
export function jsonError(text: string): string | undefined {
  try {
    JSON.parse(text);
    return undefined;
  } catch (thrown) {
    return (thrown as SyntaxError).message;
  }
}
