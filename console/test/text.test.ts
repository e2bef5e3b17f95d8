import assert from "node:assert/strict";
import { test } from "node:test";
import { parseCount, span } from "../src/format";
import { layOut } from "../src/json";

const laidOut = (json: string) =>
  layOut(json)
    .map(({ text }) => text)
    .join("");

test("JSON is laid out as usual, and nothing else about it changes", () => {
  const value = { a: [1, { b: null }, [], {}], 'c"{,:': "\\", d: -1.5e30 };
  assert.equal(laidOut(JSON.stringify(value)), JSON.stringify(value, null, 2));
  assert.equal(laidOut("[18446744073709551615,\r\n1.10]"), "[\n  18446744073709551615,\n  1.10\n]");
  assert.equal(laidOut('{"cut": "of'), '{\n  "cut": "of');
  assert.ok(laidOut("[".repeat(10_000)).length < 400_000);
});

test("counts are exact, and spans have two units", () => {
  assert.equal(parseCount("18446744073709551615"), 2n ** 64n - 1n);
  for (const wrong of ["", "-1", "1.5", "0x10", "18446744073709551616"])
    assert.throws(() => parseCount(wrong));
  assert.deepEqual([0, 0.25, 59.9, 3601, 90_000].map(span), ["0 s", "250 ms", "59 s", "1 h", "1 d 1 h"]);
});
