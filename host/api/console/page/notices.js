// Tells the user what has happened, and what to do about a failure.
import { button, el, fill } from "./dom.js";
import { visible } from "./format.js";

const MAX_SHOWN = 4;
const SHOWN_MS = 4000;

export const notices = el("div", { className: "notices", ariaLive: "polite" });

/** The server puts commands between backticks. @param {string} text */
function withCode(text) {
  return visible(text)
    .split("`")
    .map((part, index) => (index % 2 ? el("code", {}, part) : part));
}

/** @param {string} title @param {unknown} error */
export function problem(title, error) {
  const [cause, ...remedy] = (error instanceof Error ? error.message : `${error}`).split("; ");
  return el(
    "div",
    { className: "problem", role: "alert" },
    el("strong", {}, title),
    el("p", {}, ...withCode(cause)),
    remedy.length > 0 && el("p", "remedy", ...withCode(remedy.join("; "))),
  );
}

/** Leaving a page cancels its calls, which is no failure. @param {unknown} error */
export function isCancelled(error) {
  return error instanceof DOMException && error.name === "AbortError";
}

/**
 * Shows a failure in its place on a page, and announces the same one only once.
 * @param {Element} place
 * @param {string} title
 * @param {unknown} error
 */
export function showProblem(place, title, error) {
  const shown = problem(title, error);
  if (!isCancelled(error) && place.textContent !== shown.textContent) fill(place, shown);
}

/** @param {HTMLElement} notice */
function post(notice) {
  notices.append(notice);
  if (notices.children.length > MAX_SHOWN) notices.firstElementChild?.remove();
}

/** @param {string} text */
export function tell(text) {
  const notice = el("div", "notice", visible(text));
  post(notice);
  setTimeout(() => notice.remove(), SHOWN_MS);
}

/**
 * Does some work; its failure stays on the screen until it is dismissed.
 * @param {string} title
 * @param {() => Promise<unknown>} work
 */
export async function attempt(title, work) {
  try {
    await work();
  } catch (error) {
    if (isCancelled(error)) return;
    const notice = problem(visible(title), error);
    notice.append(button("Dismiss", () => notice.remove(), "small"));
    post(notice);
  }
}
