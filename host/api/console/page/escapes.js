// Filters a guest's output before a terminal sees it, so that what is allowed does not depend on xterm.js's
// version. Text passes, and so do whole sequences that move, erase and colour. Control strings do not: they
// are the ones that make links, set the clipboard or the title, and have no bound.

const [BELL, CANCEL, SUBSTITUTE, ESCAPE] = ["\x07", "\x18", "\x1a", "\x1b"];
const STRING_OPENERS = "]PX^_";
const MAX_SEQUENCE = 256;
// xterm.js does these in a loop, as often as it is told.
const REPEATED = "@ILMPSTXZb";
const MAX_REPEATS = 500;

/** @param {string} body what lies between "ESC [" and the final character @param {string} final */
function controlSequence(body, final) {
  if (body.length >= MAX_SEQUENCE || final === "t") return ""; // t moves windows, and reports their titles
  const bounded = REPEATED.includes(final)
    ? body.replace(/\d+/g, (count) => `${Math.min(+count, MAX_REPEATS)}`)
    : body;
  return `${ESCAPE}[${bounded}${final}`;
}

/** Returns a filter for one stream, whose sequences may be cut anywhere. */
export function escapeFilter() {
  /** @type {"text" | "escape" | "control" | "string"} */
  let state = "text";
  let held = "";

  /** @param {string} character */
  function take(character) {
    if (character === ESCAPE || character === CANCEL || character === SUBSTITUTE) {
      [state, held] = [character === ESCAPE ? "escape" : "text", ""];
      return "";
    }
    if (state === "string") {
      if (character === BELL || character === "\x9c") state = "text";
      return "";
    }
    if (character >= "\x7f" && character <= "\x9f") return ""; // among them the one-character openers
    if (state === "text" || character < " ") return character;

    const isControl = state === "control";
    if (character < (isControl ? "@" : "0")) {
      if (held.length < MAX_SEQUENCE) held += character;
      return "";
    }
    if (!isControl && !held && (character === "[" || STRING_OPENERS.includes(character))) {
      state = character === "[" ? "control" : "string";
      return "";
    }
    state = "text";
    if (character > "~") return character;
    if (isControl) return controlSequence(held, character);
    return character === "\\" ? "" : ESCAPE + held + character;
  }

  return (/** @type {string} */ text) => Array.from(text, take).join("");
}
