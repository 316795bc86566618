// Shows the page that the address names. Only the part after # is ours, and it never reaches the server.
import { auditPage } from "./audit.js";
import { button, el, empty, fill } from "./dom.js";
import { listPage } from "./list.js";
import { notices } from "./notices.js";
import { sandboxPage } from "./sandbox.js";
import { currentKey, session, signOut } from "./session.js";
import { onShortcut, showShortcuts } from "./shortcuts.js";
import { signInPage } from "./sign-in.js";
import { followTheme, switchTheme } from "./theme.js";
import { usagePage } from "./usage.js";

const links = {
  Sandboxes: el("a", { href: "#/" }, "Sandboxes"),
  Audit: el("a", { href: "#/audit" }, "Audit"),
  Usage: el("a", { href: "#/usage" }, "Usage"),
};

/**
 * A page's signal is aborted when the user leaves it. Anyone can write an address, so ids are matched
 * strictly.
 * @type {[RegExp, keyof typeof links, (signal: AbortSignal, ...parts: string[]) => HTMLElement][]}
 */
const PAGES = [
  [/^(?:#\/?)?$/, "Sandboxes", listPage],
  [/^#\/sandboxes\/([\w-]{1,64})(?:\/\w*)?$/, "Sandboxes", sandboxPage],
  [/^#\/audit(?:\?(.*))?$/, "Audit", auditPage],
  [/^#\/usage$/, "Usage", usagePage],
];

const main = el("main", { tabIndex: -1 });
const header = el(
  "header",
  "top",
  el("a", { className: "brand", href: "#/" }, el("img", { src: "/console/icon.svg", alt: "" }), "kiln"),
  el("nav", { ariaLabel: "Pages" }, ...Object.values(links)),
  button("Keyboard", showShortcuts, "quiet wide-only"),
  button("Theme", switchTheme, "quiet"),
  button("Sign out", () => signOut(), "quiet"),
);

let leaving = new AbortController();
let shownSandbox = "";

/** @param {Event} [event] */
function show(event) {
  const [pattern, section, page] = PAGES.find(([each]) => each.test(location.hash)) ?? [];
  const parts = pattern?.exec(location.hash)?.slice(1) ?? [];
  const sandbox = page === sandboxPage && currentKey() ? parts[0] : "";
  if (sandbox && sandbox === shownSandbox) return; // its page changes tabs itself
  shownSandbox = sandbox;

  leaving.abort();
  leaving = new AbortController();
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  header.hidden = !currentKey();
  if (header.hidden) {
    document.title = "kiln";
    fill(notices);
    fill(main, signInPage(event instanceof CustomEvent ? event.detail : null));
    main.querySelector("input")?.focus();
    return;
  }
  for (const [name, link] of Object.entries(links)) link.ariaCurrent = name === section ? "page" : null;
  document.title = `${sandbox || (section ?? "Not found")} · kiln`;
  fill(
    main,
    page?.(leaving.signal, ...parts) ??
      empty("There is no such page", el("a", { href: "#/" }, "See the sandboxes")),
  );
  main.focus({ preventScroll: true });
}

followTheme();
fill(document.body, header, main, notices);
addEventListener("keydown", onShortcut);
addEventListener("hashchange", show);
session.addEventListener("change", show);
show();
