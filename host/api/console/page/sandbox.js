// The page of one sandbox: its state and plots, above a row of tabs.
import { actionsFor } from "./actions.js";
import { Failure, call } from "./api.js";
import { auditPane } from "./audit.js";
import { badge, el, empty, fill, setText } from "./dom.js";
import { filesPane } from "./files.js";
import { bytes, counted, labels, moment, remaining, visible } from "./format.js";
import { catchUp } from "./metrics.js";
import { showProblem } from "./notices.js";
import { CPU, DISK, MEMORY, plot } from "./plot.js";
import { poll } from "./poll.js";
import { terminalPane } from "./terminal.js";

/** @typedef {import("./shapes.js").Sandbox} Sandbox */

const REFRESH_MS = 2000;

/** @param {Sandbox} sandbox */
function detailsPane(sandbox) {
  const [memory, disk] = [sandbox.memory_bytes, sandbox.disk_bytes].map(bytes);
  const facts = [
    ["Template", sandbox.template],
    ["Size", `${counted(sandbox.cpus, "CPU")}, ${memory} of memory, ${disk} of disk`],
    ["Node", sandbox.node],
    ["Started", moment(sandbox.started)],
    ["Origin", sandbox.origin],
    ["When its lifetime ends", sandbox.auto_pause ? "it is paused" : "it is killed"],
    ["A call while it is paused", sandbox.auto_resume ? "resumes it" : "is refused"],
    ["Ports", sandbox.private_ports ? "private" : "open to whoever knows its id"],
    ["Metadata", labels(sandbox)],
    ["Ended", sandbox.end && visible(sandbox.end.message || sandbox.end.reason)],
  ];
  return el(
    "dl",
    "card facts",
    ...facts.flatMap(([name, value]) => (value ? [el("dt", {}, name), el("dd", {}, value)] : [])),
  );
}

/**
 * @type {{path: string, name: string, needsVm?: boolean, pane: (sandbox: Sandbox, signal: AbortSignal) =>
 * HTMLElement}[]}
 */
const TABS = [
  { path: "", name: "Details", pane: detailsPane },
  { path: "terminal", name: "Terminal", needsVm: true, pane: ({ id }, signal) => terminalPane(id, signal) },
  { path: "files", name: "Files", needsVm: true, pane: ({ id }, signal) => filesPane(id, signal) },
  {
    path: "activity",
    name: "Activity",
    pane: ({ id }, signal) => auditPane(new URLSearchParams(), signal, id),
  },
];

/** @param {AbortSignal} signal @param {string} id */
export function sandboxPage(signal, id) {
  const [state, summary, actions] = [el("span"), el("span", "muted clipped"), el("div", "actions")];
  const [failure, pane] = [el("div"), el("div", "pane")];
  const plots = [CPU, MEMORY, DISK].map(plot);
  const links = TABS.map((tab) => el("a", { href: `#/sandboxes/${id}/${tab.path}` }, tab.name));
  const body = el(
    "div",
    { className: "sandbox", hidden: true },
    el("div", "plots", ...plots.map((each) => each.element)),
    el("nav", { className: "tabs", ariaLabel: "Sandbox" }, ...links),
    pane,
  );
  /** @type {import("./metrics.js").Sample[]} */
  const samples = [];
  /** @type {Sandbox | undefined} */
  let sandbox;
  let leavingTab = new AbortController();

  function showTab() {
    if (!sandbox) return;
    const tab = TABS.find(({ path }) => path === location.hash.split("/")[3]) ?? TABS[0];
    links.forEach((link, index) => (link.ariaCurrent = TABS[index] === tab ? "page" : null));
    leavingTab.abort();
    leavingTab = new AbortController();
    // A call into a paused sandbox could wake it, which a look must not do.
    const advice =
      sandbox.state === "paused"
        ? "Resume it to go on where it stopped."
        : "What ran in it is under Activity.";
    const isAway = tab.needsVm && sandbox.state !== "running";
    const title = sandbox.state === "ended" ? "This sandbox has ended" : `This sandbox is ${sandbox.state}`;
    fill(
      pane,
      isAway ? empty(title, advice) : tab.pane(sandbox, AbortSignal.any([signal, leavingTab.signal])),
    );
  }

  async function load() {
    const latest = /** @type {Sandbox} */ (await call("GET", `/kiln/v1/sandboxes/${id}`, { signal }));
    const hasChanged = latest.state !== sandbox?.state;
    sandbox = latest;
    body.hidden = false;
    fill(failure);
    setText(
      summary,
      [visible(latest.metadata?.name ?? ""), latest.template, remaining(latest)].filter(Boolean).join(" · "),
    );
    if (!hasChanged) return;
    fill(state, badge(latest.state));
    fill(actions, ...actionsFor(latest, refresh));
    showTab();
    refreshSamples();
  }

  /** @param {unknown} error */
  function onFailure(error) {
    if (!(error instanceof Failure && error.status === 404))
      return showProblem(failure, "This page is not up to date", error);
    if (failure.querySelector(".empty")) return;
    fill(
      failure,
      empty(
        "There is no such sandbox",
        error.message,
        el("a", { href: `#/audit?sandbox=${id}` }, "Look for it in the audit log"),
      ),
    );
    [state, summary, actions].forEach((part) => fill(part));
    leavingTab.abort();
    body.hidden = true;
    sandbox = undefined;
  }

  async function loadSamples() {
    if (sandbox && sandbox.state !== "ended") await catchUp(id, samples, signal);
    for (const each of plots) each.update(samples);
  }

  const refresh = poll(REFRESH_MS, signal, load, onFailure);
  const refreshSamples = poll(REFRESH_MS, signal, loadSamples, () => {}); // the other call tells what is wrong
  addEventListener("hashchange", showTab, { signal });
  return el(
    "section",
    "tall",
    el("div", "heading", el("h1", "id", id), state, summary, actions),
    failure,
    body,
  );
}
