// One event of the audit log, as a row that opens to its details and its output.
import { call } from "./api.js";
import { el, fill } from "./dom.js";
import { escapeFilter } from "./escapes.js";
import { bytes, duration, moment, outcome, visible } from "./format.js";
import { showProblem } from "./notices.js";

/**
 * @typedef {object} AuditEvent
 * @property {number} id
 * @property {string} [node] in a cluster, where each numbers its own
 * @property {string} time
 * @property {string} kind
 * @property {string | null} actor
 * @property {string | null} sandbox
 * @property {string} text
 * @property {boolean} guests_word
 * @property {number | null} duration_ms
 * @property {{action?: string, error?: string, result?: import("./shapes.js").Result} | null} detail
 * @property {string | null} [stdout]
 * @property {string | null} [stderr]
 * @property {number | null} [omitted_bytes]
 */

const KINDS_WITH_OUTPUT = ["command", "terminal", "cell", "build"];
const MAX_SHOWN = 100_000;
const MAX_SUMMARY = 500;

/** @param {string} title @param {string | null | undefined} text */
function block(title, text) {
  if (!text) return null;
  const heading =
    text.length > MAX_SHOWN ? `${title}, the last ${MAX_SHOWN.toLocaleString()} characters` : title;
  return el("div", {}, el("h3", {}, heading), el("pre", { tabIndex: 0 }, visible(text.slice(-MAX_SHOWN))));
}

/** A terminal's output is mostly colours and movements, which are noise here. @param {string} text */
function withoutEscapes(text) {
  const [start, ...rest] = escapeFilter()(text.slice(-2 * MAX_SHOWN)).split("\x1b");
  return [start, ...rest.map((part) => part.replace(/^(\[[ -?]*|[ -/]*)./, ""))]
    .join("")
    .replaceAll("\r", "");
}

/** @param {AuditEvent} event @param {HTMLElement} place @param {AbortSignal} signal */
async function showOutput({ id, node, kind, sandbox }, place, signal) {
  const query = { sandbox: sandbox ?? "", kind, before_id: id + 1, limit: 1, output: true };
  /** @type {AuditEvent[]} */
  const [found] = await call("GET", "/kiln/v1/audit", { query, node, signal });
  if (found?.id !== id) return fill(place, el("p", "muted", "The log no longer keeps this event."));
  fill(
    place,
    block("Output", kind === "terminal" ? withoutEscapes(found.stdout ?? "") : found.stdout),
    block("Standard error", found.stderr),
    !!found.omitted_bytes && el("p", "muted", `${bytes(found.omitted_bytes)} of output were not kept.`),
  );
}

/** @param {AuditEvent} event @param {boolean} namesSandbox @param {AbortSignal} signal */
export function eventRow(event, namesSandbox, signal) {
  const { action, error, result } = event.detail ?? {};
  const trouble = action === "refuse" ? "refused" : error ? "failed" : "";
  const isBad = trouble || (event.kind !== "sandbox" && (result?.exit_code || result?.error));
  const text = action && !event.text.startsWith(action) ? `${action} ${event.text}` : event.text;
  const summary = el(
    "summary",
    "stop",
    el("time", { className: "muted", dateTime: event.time, title: event.time }, moment(event.time)),
    namesSandbox && el("span", "id muted sandbox-id", event.sandbox),
    el("span", "kind", event.kind),
    el("span", "id clipped text", visible(text.slice(0, MAX_SUMMARY))),
    el("span", isBad ? "bad" : "muted", result?.reason ? outcome(result) : trouble),
  );
  const row = el("details", {}, summary);
  const open = () => {
    const output = el("div");
    const lasted = event.duration_ms;
    const facts = [
      `Event ${event.id}${event.node ? ` on ${event.node}` : ""}`,
      event.actor && `asked for by “${event.actor}”`,
      lasted && `lasted ${lasted < 1000 ? `${lasted} ms` : duration(lasted)}`,
      event.guests_word && "as the guest reported it",
    ];
    const link =
      event.sandbox &&
      event.kind !== "build" &&
      namesSandbox &&
      el("a", { href: `#/sandboxes/${event.sandbox}` }, "Open its sandbox");
    const detail = event.detail && JSON.stringify(event.detail, (_, value) => value ?? undefined, 2);
    row.append(
      el(
        "div",
        "opened",
        el("p", "muted", facts.filter(Boolean).join(", "), ". ", link),
        block("Text", event.text),
        output,
        block("Detail", detail),
      ),
    );
    if (KINDS_WITH_OUTPUT.includes(event.kind))
      showOutput(event, output, signal).catch((failure) =>
        showProblem(output, "Could not read its output", failure),
      );
  };
  row.addEventListener("toggle", open, { once: true });
  return row;
}
