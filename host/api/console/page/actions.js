// The buttons that change a sandbox's life.
import { Failure, call } from "./api.js";
import { MINUTE_MS, lifetimeInput } from "./create.js";
import { ask } from "./dialog.js";
import { button, el, field } from "./dom.js";
import { attempt, tell } from "./notices.js";

const MAX_COPIES = 100;

/** @param {string} id */
function pause(id) {
  return attempt(`Could not pause ${id}`, async () => {
    await call("POST", `/sandboxes/${id}/pause`);
    tell(`Paused ${id}`);
  });
}

/** @param {string} id */
function resume(id) {
  return attempt(`Could not resume ${id}`, async () => {
    await call("POST", `/kiln/v1/sandboxes/${id}/resume`);
    tell(`Resumed ${id}`);
  });
}

/** @param {string} id */
function extend(id) {
  const lifetime = lifetimeInput(30);
  return ask({
    title: `Extend ${id}`,
    verb: "Extend",
    body: [field("Minutes from now", lifetime)],
    work: () =>
      call("POST", `/kiln/v1/sandboxes/${id}/lifetime`, {
        json: { lifetime_ms: lifetime.valueAsNumber * MINUTE_MS },
      }),
  });
}

/** @param {string} id */
function fork(id) {
  const count = el("input", { type: "number", min: "1", max: `${MAX_COPIES}`, value: "1", required: true });
  const lifetime = lifetimeInput(15);
  return ask({
    title: `Fork ${id}`,
    verb: "Fork",
    body: [
      el("p", {}, "Each copy starts with this sandbox's files, memory and running programs."),
      el("div", "fields", field("Copies", count), field("Lifetime (minutes)", lifetime)),
    ],
    async work() {
      const json = { count: count.valueAsNumber, timeout: lifetime.valueAsNumber * 60 };
      /** @type {{sandbox?: {sandboxID: string}, error?: {message: string}}[]} */
      const copies = await call("POST", `/sandboxes/${id}/fork`, { json });
      const made = copies.flatMap((copy) => copy.sandbox?.sandboxID ?? []);
      const error = copies.find((copy) => copy.error)?.error;
      if (error) throw new Failure(`${made.length} of ${copies.length} copies were made: ${error.message}`);
      tell(made.length === 1 ? `Made the copy ${made[0]}` : `Made ${made.length} copies`);
    },
  });
}

/** @param {string} id */
function kill(id) {
  return ask({
    title: `Kill ${id}?`,
    verb: "Kill",
    isDangerous: true,
    body: [
      el("p", {}, "Its programs end and its files are lost. Its volumes, snapshots and audit events stay."),
    ],
    async work() {
      await call("DELETE", `/sandboxes/${id}`);
      tell(`Killed ${id}`);
    },
  });
}

/** @type {[label: string, states: string[], act: (id: string) => Promise<unknown>][]} */
const ACTIONS = [
  ["Extend", ["running"], extend],
  ["Pause", ["running"], pause],
  ["Resume", ["paused"], resume],
  ["Fork", ["running"], fork],
  ["Kill", ["running", "paused"], kill],
];

/** @param {import("./shapes.js").Sandbox} sandbox @param {() => void} onChange */
export function actionsFor({ id, state }, onChange) {
  return ACTIONS.filter(([, states]) => states.includes(state)).map(([label, , act]) =>
    button(label, () => act(id).then(onChange), act === kill ? "danger" : ""),
  );
}
