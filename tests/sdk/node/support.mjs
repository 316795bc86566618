// Loads the version of E2B's SDK that the tests are for, and holds what they share.
import assert from "node:assert/strict";
import { createRequire } from "node:module";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

const PATIENCE_MS = 180_000;
const [, , packages, name] = process.argv;

assert.match(process.env.E2B_API_URL ?? "", /^https?:\/\/(127\.0\.0\.1|localhost):/, "run test_node.py");

export const e2b = createRequire(`${packages}/`)(name);
export const isLatest = name === "e2b";

/** A test of what the oldest SDK does not have. */
export const testLatest = isLatest ? test : () => {};

export async function until(condition, what) {
  for (const deadline = Date.now() + PATIENCE_MS; !(await condition()); await sleep(20))
    assert.ok(Date.now() < deadline, `gave up waiting until ${what}`);
}

/** Of a command that must succeed, without its last newline. */
export async function output(sandbox, command, options) {
  return (await sandbox.commands.run(command, options)).stdout.replace(/\n$/, "");
}

export async function listed(paginator) {
  const items = [];
  while (paginator.hasNext) items.push(...(await paginator.nextItems()));
  return items;
}

export const ids = (sandboxes) => sandboxes.map((sandbox) => sandbox.sandboxId);

/** Checks that a call fails with one of the SDK's errors, and in these words. */
export async function fails(promise, kind, words) {
  await assert.rejects(promise, (error) => {
    assert.ok(error instanceof kind, `${error.stack}\nis no ${kind.name}`);
    assert.match(error.message, words);
    return true;
  });
}

/** Gathers what a command or terminal prints. */
export class Printed {
  text = "";
  add = (data) => {
    this.text += Buffer.from(data);
  };
  expect = (text) => until(() => this.text.includes(text), `${text} is printed`);
}
