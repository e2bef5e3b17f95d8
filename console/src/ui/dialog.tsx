// Dialogs, and the short messages that follow an action.
//
// A dialog is made once, when it is opened. So it acts on what the user saw then, whatever the page has loaded since.

import { CircleAlert, CircleCheck, X } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { useEffect, useLayoutEffect, useRef } from "preact/hooks";
import { failureOf } from "../api";
import { refresh } from "../query";
import { route } from "../routes";
import { Store, useStore } from "../store";
import { Button } from "./button";
import { Form, type Values } from "./form";
import { sentence } from "./states";

interface Shown {
  title: string;
  content: ComponentChildren;
}

const dialog = new Store<Shown | undefined>(undefined);
const toast = new Store<{ text: string; isError: boolean } | undefined>(undefined);

export function showDialog(title: string, content: ComponentChildren): void {
  dialog.set({ title, content });
}

export function closeDialog(): void {
  dialog.set(undefined);
}

export function showDone(text: string): void {
  toast.set({ text, isError: false });
}

export function showFailure(thrown: unknown): void {
  toast.set({ text: sentence(failureOf(thrown).message), isError: true });
}

/** Makes a change that needs no question first, and says how it went. */
export async function act(change: () => Promise<unknown>, done?: string): Promise<void> {
  await change().then(() => done && showDone(done), showFailure);
  refresh();
}

interface Question {
  title: string;
  body: ComponentChildren;
  submit: string;
  danger?: boolean;
  /** It may resolve to a text that says what was done. */
  run: (values: Values) => Promise<string | undefined>;
}

/** Opens a form that makes a change. It closes once that has succeeded. */
export function ask({ title, body, run, ...look }: Question): void {
  const close = () => dialog.value === shown && dialog.set(undefined);
  const submit = async (values: Values) => {
    try {
      const done = await run(values);
      close();
      if (done) showDone(done);
      refresh();
    } catch (thrown) {
      if (dialog.value === shown) throw thrown;
      // The dialog was closed while the call ran, and its failure must still be seen.
      showFailure(thrown);
    }
  };
  const content = (
    <Form {...look} run={submit} buttons={<Button onClick={close}>Cancel</Button>}>
      {body}
    </Form>
  );
  const shown: Shown = { title, content };
  dialog.set(shown);
}

export function Overlays() {
  const shown = useStore(dialog);
  const message = useStore(toast);
  useEffect(() => {
    const stop = route.listen(closeDialog);
    // The next user to log in must not find this one's dialog.
    return () => {
      stop();
      closeDialog();
      toast.set(undefined);
    };
  }, []);
  useEffect(() => {
    if (!message || message.isError) return;
    const timer = setTimeout(() => toast.set(undefined), 5000);
    return () => clearTimeout(timer);
  }, [message]);
  return (
    <>
      {shown && <Dialog {...shown} />}
      <div role="status">
        {message && (
          <div class={`toast ${message.isError ? "bad" : "good"}`}>
            {message.isError ? <CircleAlert size={16} /> : <CircleCheck size={16} />}
            <p>{message.text}</p>
            <Button quiet icon={X} title="Dismiss" onClick={() => toast.set(undefined)} />
          </div>
        )}
      </div>
    </>
  );
}

function Dialog({ title, content }: Shown) {
  const element = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => {
    const opener = document.activeElement;
    element.current?.showModal();
    return () => {
      element.current?.close();
      if (opener instanceof HTMLElement) opener.focus();
    };
  }, []);
  return (
    <dialog ref={element} aria-label={title} onCancel={closeDialog}>
      <h2>{title}</h2>
      {content}
      <Button quiet icon={X} title="Close" class="close" onClick={closeDialog} />
    </dialog>
  );
}
