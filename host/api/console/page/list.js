// The page that lists the owner's sandboxes. Rows are changed in place, so that focus and selection last.
import { actionsFor } from "./actions.js";
import { call } from "./api.js";
import { createSandbox } from "./create.js";
import { badge, button, el, empty, fill, select, setText, table } from "./dom.js";
import { bytes, counted, labels, remaining } from "./format.js";
import { addLatest, catchUp } from "./metrics.js";
import { showProblem } from "./notices.js";
import { CPU, MEMORY, sparkline } from "./plot.js";
import { poll } from "./poll.js";

/** @typedef {import("./shapes.js").Sandbox} Sandbox */

const PAGE_ROWS = 50;
const REFRESH_MS = 2000;

/** @param {Sandbox} first @param {() => void} onChange */
function makeRow(first, onChange) {
  const [state, time, actions] = [el("div"), el("div", "muted"), el("div", "actions")];
  const size = el("div", "muted");
  const sparklines = [sparkline(CPU), sparkline(MEMORY)];
  const link = el("a", { className: "id stop", href: `#/sandboxes/${first.id}` }, first.id);
  const row = {
    element: el(
      "tr",
      {},
      el("td", {}, link, el("div", "muted clipped", labels(first))),
      el("td", {}, state, time),
      el("td", {}, el("div", "clipped", first.template), size),
      ...sparklines.map(({ element }) => el("td", {}, element)),
      el("td", {}, actions),
    ),
    isRunning: false,
    hasHistory: false,
    /** @type {import("./metrics.js").Sample[]} */
    samples: [],
    /** @param {Sandbox} sandbox */
    update(sandbox) {
      row.isRunning = sandbox.state === "running";
      setText(time, remaining(sandbox));
      const place = sandbox.node ? `, on ${sandbox.node}` : "";
      setText(size, `${counted(sandbox.cpus, "CPU")}, ${bytes(sandbox.memory_bytes)}${place}`);
      row.draw();
      if (state.textContent === sandbox.state) return;
      if (actions.contains(document.activeElement)) link.focus();
      fill(state, badge(sandbox.state));
      fill(actions, ...actionsFor(sandbox, onChange));
    },
    draw: () => sparklines.forEach((each) => each.update(row.isRunning ? row.samples : [])),
  };
  return row;
}

/** @param {AbortSignal} signal */
export function listPage(signal) {
  const filter = el("input", {
    type: "search",
    placeholder: "Filter by id, template or metadata",
    ariaLabel: "Filter",
  });
  const state = select("State", [
    ["", "All states"],
    ["running", "Running"],
    ["paused", "Paused"],
  ]);
  const [summary, failure, content, pager] = [el("span", "muted"), el("div"), el("div"), el("div", "pager")];
  const body = el("tbody");
  const listing = table(["Sandbox", "State", "Template", "CPU", "Memory", "Actions"], body, "sandboxes");
  const noMatch = empty("No sandbox matches", "Change the filter to see the others.");
  const none = empty(
    "No sandboxes yet",
    "Those that this key's owner starts, by an SDK or the command line, appear here.",
    button("Start one", createSandbox),
  );
  const range = el("span", "muted");
  const [back, forth] = [button("Newer", () => turn(-1)), button("Older", () => turn(1))];
  fill(pager, range, back, forth);
  pager.hidden = true;

  /** @type {Sandbox[]} */
  let sandboxes = [];
  /** @type {Map<string, ReturnType<typeof makeRow>>} */
  let rows = new Map();
  let page = 0;

  /** @param {number} by */
  function turn(by) {
    page += by;
    show();
  }

  /** @param {Sandbox} sandbox */
  function matches(sandbox) {
    const text = `${sandbox.id} ${sandbox.template} ${labels(sandbox)}`.toLowerCase();
    return (
      sandbox.state.startsWith(state.value) &&
      filter.value
        .toLowerCase()
        .split(" ")
        .every((word) => text.includes(word))
    );
  }

  function show() {
    const found = sandboxes.filter(matches);
    page = Math.max(Math.min(page, Math.ceil(found.length / PAGE_ROWS) - 1), 0);
    const shown = found.slice(page * PAGE_ROWS, (page + 1) * PAGE_ROWS);
    const before = rows;
    rows = new Map(shown.map((sandbox) => [sandbox.id, before.get(sandbox.id) ?? makeRow(sandbox, refresh)]));
    for (const [id, row] of before) if (!rows.has(id)) row.element.remove();
    [...rows.values()].forEach((row, index) => {
      row.update(shown[index]);
      if (body.children[index] !== row.element) body.insertBefore(row.element, body.children[index] ?? null);
    });

    const wanted = found.length ? listing : sandboxes.length ? noMatch : none;
    if (content.firstChild !== wanted) fill(content, wanted);
    const count = (/** @type {string} */ name) =>
      sandboxes.filter((sandbox) => sandbox.state === name).length;
    const away = count("unreachable") ? `, ${count("unreachable")} unreachable` : "";
    setText(summary, `${count("running")} running, ${count("paused")} paused${away}`);
    setText(range, `${page * PAGE_ROWS + 1} to ${page * PAGE_ROWS + shown.length} of ${found.length}`);
    pager.hidden = found.length <= PAGE_ROWS;
    back.disabled = page === 0;
    forth.disabled = shown.at(-1) === found.at(-1);
  }

  async function load() {
    sandboxes = await call("GET", "/kiln/v1/sandboxes", { signal });
    sandboxes.sort(
      (one, other) => other.started.localeCompare(one.started) || one.id.localeCompare(other.id),
    );
    fill(failure);
    show();
    if ([...rows.values()].some((row) => row.isRunning && !row.hasHistory)) refreshSamples();
  }

  async function loadSamples() {
    const running = [...rows].filter(([, row]) => row.isRunning);
    for (const [id, row] of running.filter(([, each]) => !each.hasHistory)) {
      // One that has just ended, or whose guest gives no first sample, must not hold up the others.
      await catchUp(id, row.samples, AbortSignal.any([signal, AbortSignal.timeout(REFRESH_MS)])).catch(
        () => {},
      );
      row.hasHistory = true;
      row.draw();
    }
    await addLatest(new Map(running.map(([id, row]) => [id, row.samples])), signal);
    for (const [, row] of running) row.draw();
  }

  const refresh = poll(REFRESH_MS, signal, load, (error) =>
    showProblem(failure, "The list is not up to date", error),
  );
  const refreshSamples = poll(REFRESH_MS, signal, loadSamples, () => {}); // `load` tells what is wrong
  filter.oninput = state.onchange = () => turn(-page);

  return el(
    "section",
    {},
    el(
      "div",
      "heading",
      el("h1", {}, "Sandboxes"),
      summary,
      el("div", "actions", button("New sandbox", createSandbox, "primary")),
    ),
    el("div", "toolbar", filter, state),
    failure,
    content,
    pager,
  );
}
