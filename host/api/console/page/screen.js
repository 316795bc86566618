// A terminal's screen, on whichever of xterm.js 3 and 5 the build has found.
import { escapeFilter } from "./escapes.js";
import { Terminal } from "./xterm.js";

const SLICE = 4096; // characters between two chances for the page to respond
const SCROLL_BAR_PX = 16;
const OPTIONS = {
  fontFamily: 'ui-monospace, Menlo, Consolas, "DejaVu Sans Mono", monospace',
  fontSize: 13.5, // version 3 rounds a cell's width down, and this one is just over 8 pixels
  lineHeight: 1.15,
  scrollback: 5000,
  theme: {
    background: "#171513",
    foreground: "#e7e2db",
    cursor: "#f08a4b",
    red: "#f2756b",
    green: "#8cc97a",
    yellow: "#e9c062",
    blue: "#78aef0",
    magenta: "#cf9be0",
    cyan: "#6cc9c4",
    brightRed: "#ff968d",
    brightGreen: "#a5dd94",
    brightYellow: "#f5d485",
    brightBlue: "#96c2f7",
    brightMagenta: "#e0b5ee",
    brightCyan: "#8edfda",
  },
};

/**
 * @param {HTMLElement} parent which is in the document, and whose size the screen follows
 * @param {AbortSignal} signal
 * @param {{onInput: (text: string) => void, onResize: () => void, onLeave: () => void}} events
 */
export function openScreen(parent, signal, { onInput, onResize, onLeave }) {
  const terminal = new Terminal(structuredClone(OPTIONS));
  let filter = escapeFilter();
  let isMuted = false;
  terminal.open(parent);

  const onData = (/** @type {string} */ text) => {
    if (!(isMuted && text.startsWith("\x1b"))) onInput(text);
  };
  if (terminal.onData) terminal.onData(onData);
  else terminal.on?.("data", onData);

  // The terminal takes Tab, so it needs another way out. False leaves a key to the browser.
  terminal.attachCustomKeyEventHandler((event) => {
    const leaves = event.key === "Escape" && event.shiftKey;
    if (leaves) {
      event.preventDefault();
      onLeave();
    }
    return !leaves && !(event.ctrlKey && event.key === "c" && terminal.hasSelection());
  });

  function fit() {
    const drawn = parent.querySelector(".xterm-screen")?.getBoundingClientRect();
    if (!drawn?.width || !drawn.height) return;
    const columns = Math.max(
      Math.floor(((parent.clientWidth - SCROLL_BAR_PX) * terminal.cols) / drawn.width),
      20,
    );
    const rows = Math.max(Math.floor((parent.clientHeight * terminal.rows) / drawn.height), 4);
    if (columns === terminal.cols && rows === terminal.rows) return;
    terminal.resize(columns, rows);
    onResize();
  }

  const observer = new ResizeObserver(fit);
  observer.observe(parent);
  fit();
  signal.addEventListener("abort", () => {
    observer.disconnect();
    terminal.dispose();
  });

  /** Version 3 does not call back, but parses in a timeout that comes before ours. @param {string} text */
  function parse(text) {
    return new Promise((/** @type {(value?: undefined) => void} */ resolve) => {
      terminal.write(text, () => resolve());
      if (!terminal.onData) setTimeout(resolve);
    });
  }

  return {
    size: () => ({ rows: terminal.rows, columns: terminal.cols }),
    focus: () => terminal.focus(),
    clear() {
      filter = escapeFilter();
      terminal.reset();
    },
    /**
     * Settles once the text is on the screen, so that a guest that prints faster is made to wait.
     * @param {string} text
     * @param {boolean} [isOld] its questions to the terminal have had their answers
     */
    async write(text, isOld = false) {
      isMuted = isOld;
      for (let at = 0; at < text.length && !signal.aborted; at += SLICE)
        await parse(filter(text.slice(at, at + SLICE)));
      isMuted = false;
    },
  };
}
