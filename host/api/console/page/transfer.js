// Moves a file between the user's machine and a sandbox, and shows that it does.
import { call, limited, request } from "./api.js";
import { button, el, setText } from "./dom.js";
import { bytes, visible } from "./format.js";
import { attempt, notices, tell } from "./notices.js";

const MAX_DOWNLOAD_BYTES = 1 << 30; // the browser holds all of it before it is saved
const URL_LIFETIME_MS = 10_000;

/** @typedef {{sandbox: string, path: string, username?: string}} Place */

/**
 * It goes on when the user turns to another page.
 * @param {string} title
 * @param {(signal: AbortSignal, progress: HTMLElement) => Promise<void>} work
 */
async function inBackground(title, work) {
  const cancelling = new AbortController();
  const progress = el("span", { className: "muted", ariaHidden: "true" });
  const notice = el(
    "div",
    "notice",
    visible(title),
    progress,
    button("Cancel", () => cancelling.abort(), "small"),
  );
  notices.append(notice);
  await attempt(`${title} failed`, () => work(cancelling.signal, progress));
  notice.remove();
}

/** @param {Place} place @param {File} file */
export function upload({ sandbox, ...query }, file) {
  return inBackground(`Uploading ${file.name}`, async (signal, progress) => {
    setText(progress, bytes(file.size));
    await call("POST", "/files", { sandbox, query, body: file, signal });
    tell(`Uploaded ${file.name}`);
  });
}

/** @param {Place} place @param {string} name */
export function download({ sandbox, ...query }, name) {
  return inBackground(`Downloading ${name}`, async (signal, progress) => {
    const reply = await request("GET", "/files", { sandbox, query, signal });
    const blob = await limited(reply, MAX_DOWNLOAD_BYTES, "use `kiln cp`", (count) =>
      setText(progress, bytes(count)),
    );
    const href = URL.createObjectURL(blob);
    el("a", { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), URL_LIFETIME_MS);
  });
}
