// The keys that work on every page, outside fields and the terminal.
import { createSandbox } from "./create.js";
import { ask } from "./dialog.js";
import { el } from "./dom.js";
import { currentKey } from "./session.js";

/** @param {number} by */
function step(by) {
  const stops = /** @type {HTMLElement[]} */ ([...document.querySelectorAll("main .stop")]);
  const at = stops.findIndex((stop) => stop === document.activeElement);
  stops[Math.max(at + by, 0)]?.focus();
}

function search() {
  /** @type {HTMLElement | null} */ (document.querySelector("main input[type=search]"))?.focus();
}

/** @type {[key: string, meaning: string, act?: () => unknown][]} */
const SHORTCUTS = [
  ["s", "Sandboxes", () => (location.hash = "#/")],
  ["a", "Audit log", () => (location.hash = "#/audit")],
  ["u", "Usage", () => (location.hash = "#/usage")],
  ["n", "New sandbox", createSandbox],
  ["/", "Search this page", search],
  ["j", "Next row", () => step(1)],
  ["k", "Previous row", () => step(-1)],
  ["Shift+Esc", "Leave the terminal"],
  ["?", "This list", showShortcuts],
];

export function showShortcuts() {
  const rows = SHORTCUTS.flatMap(([key, meaning]) => [
    el("dt", {}, el("kbd", {}, key)),
    el("dd", {}, meaning),
  ]);
  return ask({ title: "Keyboard", body: [el("dl", "facts", ...rows)] });
}

/** @param {KeyboardEvent} event */
export function onShortcut(event) {
  const isTyping = event.target instanceof Element && event.target.closest("input, textarea, select");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const act = SHORTCUTS.find(([key]) => key === event.key)?.[2];
  if (!act || !currentKey() || document.querySelector("dialog")) return;
  event.preventDefault();
  act();
}
