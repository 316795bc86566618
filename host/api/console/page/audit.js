// Searches the owner's audit log, as a page of its own and as a sandbox's tab.
import { call } from "./api.js";
import { button, el, empty, fill, select } from "./dom.js";
import { eventRow } from "./event.js";
import { problem, showProblem } from "./notices.js";

const PAGE_EVENTS = 100;
const KINDS = `sandbox command terminal cell context file connection network port secret snapshot build
  template volume schedule key budget node process change gap`;
/** @type {[string, string][]} */
const PERIODS = [
  ["", "Any time"],
  ["1", "Last hour"],
  ["24", "Last 24 hours"],
  ["168", "Last 7 days"],
  ["720", "Last 30 days"],
];

/**
 * @param {URLSearchParams} first the search to begin with
 * @param {AbortSignal} signal
 * @param {string} [onlySandbox]
 */
export function auditPane(first, signal, onlySandbox) {
  const given = (/** @type {string} */ name) => first.get(name) ?? "";
  const kinds = KINDS.split(/\s+/).map((kind) => /** @type {[string, string]} */ ([kind, kind]));
  const inputs = {
    words: el("input", {
      type: "search",
      placeholder: "Words in commands, paths, hosts or output",
      ariaLabel: "Words",
      value: given("words"),
    }),
    sandbox: el("input", {
      placeholder: "Sandbox id",
      ariaLabel: "Sandbox id",
      value: onlySandbox ?? given("sandbox"),
      hidden: !!onlySandbox,
    }),
    kind: select("Kind", [["", "All kinds"], ...kinds], given("kind")),
    hours: select("Period", PERIODS, given("hours")),
  };
  const form = el("form", "toolbar", ...Object.values(inputs), el("button", "primary", "Search"));
  const [failure, results] = [el("div"), el("div")];
  let leavingSearch = new AbortController();

  function search() {
    leavingSearch.abort();
    leavingSearch = new AbortController();
    const current = AbortSignal.any([signal, leavingSearch.signal]);
    const terms = Object.entries(inputs)
      .map(([name, input]) => [name, input.value.trim()])
      .filter(([, value]) => value);
    if (!onlySandbox)
      history.replaceState(null, "", `#/audit${terms.length ? "?" : ""}${new URLSearchParams(terms)}`);
    const { hours, ...query } = Object.fromEntries(terms);
    if (hours) query.since = new Date(Date.now() - hours * 3600_000).toISOString();
    const list = el("div", "card events");
    const more = button("Show older events", loadPage);
    /** @type {Map<string | undefined, number>} the lowest id that is shown, by node */
    const oldest = new Map();
    /** @type {Set<string>} the nodes that any page lacks */
    const silent = new Set();

    async function loadPage() {
      const before = [...oldest].filter(([node]) => node).map((pair) => pair.join(":"));
      results.ariaBusy = "true";
      try {
        /** @type {import("./event.js").AuditEvent[]} */
        const events = await call("GET", "/kiln/v1/audit", {
          query: { ...query, before_id: oldest.get(undefined), before: before.join(), limit: PAGE_EVENTS },
          signal: current,
          onSilent: (names) => names.forEach((name) => silent.add(name)),
        });
        const nodes = `${silent.size > 1 ? "nodes" : "node"} ${[...silent].join(", ")}`;
        const gap = `no answer came from the ${nodes}; see \`kiln node ls\`, and search again`;
        fill(failure, silent.size > 0 && problem("Some events may be missing", gap));
        if (!oldest.size) {
          const none = terms.length
            ? empty("No event matches", "Try fewer words, or a longer period.")
            : empty(
                "Nothing has been logged yet",
                "Each sandbox, command, file transfer and connection will be here.",
              );
          fill(results, events.length ? list : none, el("div", "pager", more));
        }
        more.hidden = events.length < PAGE_EVENTS;
        for (const { node, id } of events.reverse()) oldest.set(node, id);
        list.append(...events.map((event) => eventRow(event, !onlySandbox, current)));
      } catch (error) {
        if (current.aborted) return;
        if (!oldest.size) fill(results);
        showProblem(failure, "The search failed", error);
      }
      results.ariaBusy = null;
    }
    void loadPage();
  }

  form.onsubmit = (event) => {
    event.preventDefault();
    search();
  };
  inputs.kind.onchange = inputs.hours.onchange = search;
  search();
  return el("div", {}, form, failure, results);
}

/** @param {AbortSignal} signal @param {string} [query] */
export function auditPage(signal, query) {
  const heading = el("div", "heading", el("h1", {}, "Audit log"), el("span", "muted", "newest first"));
  return el("section", {}, heading, auditPane(new URLSearchParams(query), signal));
}
