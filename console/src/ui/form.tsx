import { create } from "@bufbuild/protobuf";
import { type Duration, DurationSchema } from "@bufbuild/protobuf/wkt";
import { Search } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { useEffect, useId, useRef, useState } from "preact/hooks";
import { failureOf } from "../api";
import { parseCount } from "../format";
import { Button } from "./button";
import { Notice, sentence } from "./states";

/** What was entered in a form. A value that cannot be read throws an error for the user. */
export class Values {
  readonly #data: FormData;

  constructor(form: HTMLFormElement) {
    this.#data = new FormData(form);
  }

  text(name: string): string {
    return String(this.#data.get(name) ?? "");
  }

  isChecked(name: string): boolean {
    return this.#data.has(name);
  }

  list(name: string, separator = ","): string[] {
    return this.text(name)
      .split(separator)
      .map((part) => part.trim())
      .filter(Boolean);
  }

  count(name: string): bigint | undefined {
    const text = this.text(name).trim();
    return text ? parseCount(text) : undefined;
  }

  seconds(name: string): Duration | undefined {
    const text = this.text(name).trim();
    if (!text) return undefined;
    const [, whole, fraction = ""] = text.match(/^(\d{1,18})(?:\.(\d{1,9}))?$/) ?? [];
    if (!whole) throw new Error(`'${text}' is not a number of seconds.`);
    return create(DurationSchema, { seconds: BigInt(whole), nanos: Number(fraction.padEnd(9, "0")) });
  }
}

/** As `Values.seconds` reads it. */
export function secondsText(duration?: Duration): string {
  if (!duration) return "";
  return `${duration.seconds}.${String(duration.nanos).padStart(9, "0")}`.replace(/\.?0*$/, "");
}

export interface FormProps {
  submit: string;
  danger?: boolean;
  /** What it throws is shown in the form, which keeps its values. */
  run: (values: Values) => Promise<unknown> | undefined;
  /** More buttons, before the one that submits. */
  buttons?: ComponentChildren;
  children?: ComponentChildren;
}

export function Form({ submit, danger, run, buttons, children }: FormProps) {
  const [state, setState] = useState<{ isBusy?: boolean; error?: string }>({});
  const onSubmit = async (event: SubmitEvent) => {
    event.preventDefault();
    if (state.isBusy) return;
    setState({ isBusy: true });
    try {
      await run(new Values(event.currentTarget as HTMLFormElement));
      setState({});
    } catch (thrown) {
      setState({ error: failureOf(thrown).message });
    }
  };
  return (
    <form class="form" onSubmit={onSubmit} aria-busy={state.isBusy}>
      {children}
      {state.error && <Notice tone="bad">{sentence(state.error)}</Notice>}
      <div class="row buttons">
        {buttons}
        <Button submit primary danger={danger}>
          {submit}
        </Button>
      </div>
    </form>
  );
}

interface FieldProps {
  label: string;
  name: string;
  initial?: string;
  hint?: string;
  placeholder?: string;
  required?: boolean;
  autofocus?: boolean;
  autocomplete?: string;
  type?: "text" | "password" | "datetime-local";
  /** Makes it a box for code, of this many lines. */
  lines?: number;
  /** Makes it a choice among these values, each with its label. */
  options?: [string, string][];
  onInput?: (value: string) => void;
}

export function Field({
  label,
  initial = "",
  hint,
  lines,
  options,
  onInput,
  type = "text",
  ...rest
}: FieldProps) {
  const id = useId();
  const [value, setValue] = useState(initial);
  const shared = {
    id,
    value,
    autocomplete: "off",
    autocapitalize: "off" as const,
    spellcheck: false,
    "aria-describedby": hint && `${id}-hint`,
    onInput: (event: Event) => {
      const entered = (event.currentTarget as HTMLInputElement).value;
      setValue(entered);
      onInput?.(entered);
    },
    ...rest,
  };
  return (
    <div class="field">
      <label for={id}>{label}</label>
      {options ? (
        <select {...shared}>
          {options.map(([option, text]) => (
            <option key={option} value={option}>
              {text}
            </option>
          ))}
        </select>
      ) : lines ? (
        <textarea {...shared} rows={lines} />
      ) : /[\r\n]/.test(value) ? (
        // A text input drops line breaks, and the form would then act on another name.
        <>
          <input id={id} type="text" value={JSON.stringify(value)} readOnly />
          <input type="hidden" name={rest.name} value={value} />
        </>
      ) : (
        <input {...shared} type={type as "text"} step={type === "datetime-local" ? 1 : undefined} />
      )}
      {hint && <small id={`${id}-hint`}>{hint}</small>}
    </div>
  );
}

export function Check({ label, name, initial }: { label: string; name: string; initial?: boolean }) {
  return (
    <label class="check">
      <input type="checkbox" name={name} defaultChecked={initial} />
      {label}
    </label>
  );
}

interface SearchBoxProps {
  label: string;
  value: string;
  onSearch: (text: string) => void;
}

/** It searches once typing has paused. */
export function SearchBox({ label, value, onSearch }: SearchBoxProps) {
  const [text, setText] = useState(value);
  const searched = useRef(value);
  useEffect(() => {
    if (value !== searched.current) setText(value);
    searched.current = value;
  }, [value]);
  useEffect(() => {
    if (text === searched.current) return;
    const timer = setTimeout(() => {
      searched.current = text;
      onSearch(text);
    }, 200);
    return () => clearTimeout(timer);
  }, [text]);
  return (
    <label class="search">
      <Search size={15} />
      <input
        type="search"
        aria-label={label}
        placeholder={label}
        spellcheck={false}
        autocapitalize="off"
        value={text}
        onInput={(event) => setText(event.currentTarget.value)}
      />
    </label>
  );
}
