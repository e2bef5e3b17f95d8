import { ChevronRight } from "lucide-preact";
import { type ComponentChildren, Fragment } from "preact";
import { useState } from "preact/hooks";
import { count } from "../format";
import { Button } from "./button";

/** More rows than this are drawn only on request. */
const ROWS_AT_ONCE = 100;

export interface Column<T> {
  head: string;
  cell: (row: T) => ComponentChildren;
  /** Any of `number`, `mono`, `muted`, `name` (cut short if long), `fill` (takes the room that is left), `wrap` and
   * `wide` (left out on a phone). */
  class?: string;
}

interface Props<T> {
  rows: T[];
  /** A column that is `false` is left out. */
  columns: (Column<T> | false)[];
  keyOf: (row: T) => string | bigint;
  empty?: ComponentChildren;
  /** What shows below a row that is opened. */
  detail?: (row: T) => ComponentChildren;
}

export function Table<T>({ rows, keyOf, empty, detail, ...props }: Props<T>) {
  const [shown, setShown] = useState(ROWS_AT_ONCE);
  const [opened, setOpened] = useState<string>();
  const columns = props.columns.filter((column) => column !== false);
  if (rows.length === 0) return <>{empty}</>;
  const line = (row: T) => {
    const key = String(keyOf(row));
    const isOpen = key === opened;
    return (
      <Fragment key={key}>
        <tr class={isOpen ? "open" : undefined}>
          {detail && (
            <td class="opener">
              <button
                type="button"
                aria-label="Details"
                aria-expanded={isOpen}
                onClick={() => setOpened(isOpen ? undefined : key)}
              >
                <ChevronRight size={14} />
              </button>
            </td>
          )}
          {columns.map((column) => (
            <td key={column.head} class={column.class}>
              {column.cell(row)}
            </td>
          ))}
        </tr>
        {isOpen && detail && (
          <tr class="detail">
            <td colSpan={columns.length + 1}>{detail(row)}</td>
          </tr>
        )}
      </Fragment>
    );
  };
  return (
    <div class="table">
      <table>
        <thead>
          <tr>
            {detail && <td />}
            {columns.map((column) => (
              <th key={column.head} class={column.class}>
                {column.head}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>{rows.slice(0, shown).map(line)}</tbody>
      </table>
      {rows.length > shown && (
        <footer>
          <span class="muted grow">
            {count(shown)} of {count(rows.length)}
          </span>
          <Button onClick={() => setShown(shown + ROWS_AT_ONCE)}>Show more</Button>
        </footer>
      )}
    </div>
  );
}
