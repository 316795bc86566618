// The page that shows what the owner's keys have used of their budgets, and how full the server is.
import { call } from "./api.js";
import { el, empty, fill, meter } from "./dom.js";
import { bytes, duration } from "./format.js";
import { showProblem } from "./notices.js";
import { poll } from "./poll.js";

/** @typedef {"sandboxes" | "cpu_seconds" | "memory_gib_hours" | "egress_bytes" | "cost"} Measure */
/**
 * @typedef {object} KeyUsage
 * @property {string} name
 * @property {string | null} owner
 * @property {string} state
 * @property {Record<Measure, number>} used
 * @property {Record<Measure, number | null>} limits
 */
/** @typedef {{day: string, resets: string, prices: Record<string, number | null>, keys: KeyUsage[]}} Usage */
/** @typedef {(amount: number) => string} Wording */

const REFRESH_MS = 5000;

/** @type {Wording} */
const plain = (amount) =>
  amount.toLocaleString(
    undefined,
    amount < 1 ? { maximumSignificantDigits: 2 } : { maximumFractionDigits: 2 },
  );

/** @type {[Measure, string, Wording][]} */
const MEASURES = [
  ["sandboxes", "Sandboxes at once", plain],
  ["cpu_seconds", "CPU time", (seconds) => (seconds < 10 ? `${plain(seconds)} s` : duration(1000 * seconds))],
  ["memory_gib_hours", "Memory", (amount) => `${plain(amount)} GiB·h`],
  ["egress_bytes", "Egress", bytes],
  ["cost", "Cost", plain],
];

/** @type {[keyof import("./shapes.js").Room, string, Wording][]} */
const RESOURCES = [
  ["sandboxes", "Sandboxes", plain],
  ["cpus", "CPUs", plain],
  ["memory_bytes", "Memory", bytes],
  ["disk_bytes", "Disk", bytes],
];

/** @type {Record<string, [className: string, text: string]>} */
const STATES = { warning: ["warning", "near its budget"], reached: ["bad", "budget reached"] };

/** @param {string} name @param {number} used @param {number | null} limit @param {Wording} word */
function gauge(name, used, limit, word) {
  const whole = limit !== null && el("span", "muted", ` of ${word(limit)}`);
  const bar = limit !== null && meter(name, limit ? used / limit : 1);
  return el(
    "div",
    "card gauge",
    el("div", "muted", name),
    el("div", {}, el("strong", {}, word(used)), whole),
    bar,
  );
}

/** @param {KeyUsage} key @param {boolean} hasPrices @param {boolean} isToday */
function keySection({ name, owner, state, used, limits }, hasPrices, isToday) {
  const hidden = [!hasPrices && !used.cost && limits.cost === null && "cost", !isToday && "sandboxes"];
  const measures = MEASURES.filter(([measure]) => !hidden.includes(measure));
  const isFree = isToday && Object.values(limits).every((limit) => limit === null);
  const note = [owner ? `of ${owner}` : "revoked", isFree && "no budget"].filter(Boolean).join(", ");
  const gauges = measures.map(([measure, title, word]) => gauge(title, used[measure], limits[measure], word));
  const heading = el(
    "h2",
    {},
    `Key ${name}`,
    el("span", "muted", note),
    state in STATES && el("span", ...STATES[state]),
  );
  return el("section", { ariaLabel: `Key ${name}` }, heading, el("div", "gauges", ...gauges));
}

/** @param {import("./shapes.js").Status} status */
function serverSection({ version, queued, used, capacity }) {
  const gauges = RESOURCES.map(([resource, title, word]) =>
    gauge(title, used[resource], capacity[resource], word),
  );
  const waiting = queued ? `, with ${queued} waiting for room` : "";
  const note = `kiln ${version}; promised to all owners now${waiting}`;
  return el(
    "section",
    { ariaLabel: "Server" },
    el("h2", {}, "Server", el("span", "muted", note)),
    el("div", "gauges", ...gauges),
  );
}

/** @param {AbortSignal} signal */
export function usagePage(signal) {
  const day = el("input", { type: "date", ariaLabel: "Day" });
  const [summary, failure, keys, server] = [el("span", "muted"), el("div"), el("div"), el("div")];
  let chosenDay = ""; // none follows the server's today

  async function load() {
    fill(server, serverSection(await call("GET", "/kiln/v1/status", { signal })));
    /** @type {Usage} */
    const usage = await call("GET", "/kiln/v1/usage", { query: { day: chosenDay }, signal });
    const hasPrices = Object.values(usage.prices).some(Boolean);
    const leftMs = Date.parse(usage.resets) - Date.now();
    if (document.activeElement !== day) day.value = usage.day;
    fill(summary, leftMs > 0 && `today; budgets start again in ${duration(leftMs)}`);
    fill(
      keys,
      ...usage.keys.map((key) => keySection(key, hasPrices, !chosenDay || leftMs > 0)),
      !usage.keys.length && empty("Nothing was used on that day"),
    );
    fill(failure);
  }

  const refresh = poll(REFRESH_MS, signal, load, (error) =>
    showProblem(failure, "Usage is not up to date", error),
  );
  day.onchange = () => {
    chosenDay = day.value;
    refresh();
  };
  return el(
    "section",
    "usage",
    el("div", "heading", el("h1", {}, "Usage"), summary, el("div", "actions", day)),
    failure,
    keys,
    server,
  );
}
