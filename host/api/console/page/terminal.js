// The tab with a shell. The shell is a job of the sandbox's, so it lasts through reloads and pauses.
import { Failure, call, linesOf, request } from "./api.js";
import { button, el, fill, setText } from "./dom.js";
import { outcome } from "./format.js";
import { showProblem } from "./notices.js";

const SHELL = ["sh", "-c", "command -v bash >/dev/null && exec bash -l; exec sh -l"];
const REPLAY_BYTES = 128 << 10;
const REPLAY_MS = 500; // the stream does not mark the replay's end
const MAX_UNSENT = 1 << 20;

/** @typedef {ReturnType<typeof import("./screen.js").openScreen>} Screen */

/**
 * Sends what is typed in order, by one request at a time.
 * @param {string} job its path
 * @param {AbortSignal} signal
 * @param {(error: unknown) => void} onFailure
 */
function keyboardOf(job, signal, onFailure) {
  let unsent = "";
  let isSending = false;
  return async (/** @type {string} */ text) => {
    if (unsent.length + text.length > MAX_UNSENT)
      return onFailure(new Failure("more than 1 MiB of input is waiting; upload it as a file"));
    unsent += text;
    if (isSending) return;
    isSending = true;
    while (unsent) {
      const body = new Blob([unsent]);
      unsent = "";
      await call("POST", `${job}/input`, { body, signal }).catch(onFailure);
    }
    isSending = false;
  };
}

/**
 * Shows a job's output until it ends.
 * @param {Response} reply
 * @param {Screen} screen
 * @param {boolean} hasReplay
 * @returns {Promise<import("./shapes.js").Result>}
 */
async function showOutput(reply, screen, hasReplay) {
  const decoder = new TextDecoder();
  const replayEnd = hasReplay ? performance.now() + REPLAY_MS : 0;
  for await (const events of linesOf(reply)) {
    const pieces = events.map(({ type, data, message }) => {
      if (type === "refusal") return `\r\nkiln: ${message}\r\n`;
      return data
        ? decoder.decode(
            Uint8Array.from(atob(data), (byte) => byte.charCodeAt(0)),
            { stream: true },
          )
        : "";
    });
    await screen.write(pieces.join(""), performance.now() < replayEnd);
    const last = events.at(-1);
    if (last?.type === "end") return last.result;
    if (last?.type === "error") throw new Failure(last.message);
  }
  throw new Failure("the connection was lost; the shell goes on, so reconnect");
}

/** @param {string} id @param {AbortSignal} signal */
export function terminalPane(id, signal) {
  const jobs = `/kiln/v1/sandboxes/${id}/jobs`;
  const memory = `shell of ${id}`; // this tab's own, so that two people never type into one
  const [glass, status, failure] = [
    el("div", "glass"),
    el("span", { className: "muted", role: "status" }),
    el("div"),
  ];
  const reconnect = button("Reconnect", () => void connect());
  const fresh = button("New shell", () => replace());
  const asRoot = button("New root shell", () => replace("root"));
  /** @type {Screen} */
  let screen;
  /** @type {{path: string, type: (text: string) => unknown} | null} */
  let shell = null;
  let leavingShell = new AbortController();

  function resize() {
    // It fails only if the shell is gone, which its stream will tell.
    if (shell) call("POST", `${shell.path}/resize`, { json: screen.size(), signal }).catch(() => {});
  }

  /** The remembered shell's number, if that still runs. @param {AbortSignal} current */
  async function findShell(current) {
    const number = sessionStorage.getItem(memory);
    const job =
      number &&
      (await call("GET", `${jobs}/${number}`, { signal: current }).catch((error) => {
        if (error.status !== 404) throw error;
      }));
    return job?.state === "running" && job.tag === "console" ? number : null;
  }

  /** @param {string} [user] */
  async function startShell(user) {
    const json = {
      argv: SHELL,
      user,
      tag: "console",
      env: { TERM: "xterm-256color" },
      terminal: screen.size(),
    };
    // Not cancelled when the user leaves, or the shell would run unknown.
    const job = await call("POST", jobs, { json });
    sessionStorage.setItem(memory, job.id);
    return job.id;
  }

  /** @param {string} [user] */
  async function connect(user) {
    leavingShell.abort();
    leavingShell = new AbortController();
    const current = AbortSignal.any([signal, leavingShell.signal]);
    shell = null;
    reconnect.hidden = true;
    fill(failure);
    setText(status, "Connecting…");
    try {
      screen ??= await open();
      const old = await findShell(current);
      const path = `${jobs}/${old ?? (await startShell(user))}`;
      const reply = await request("GET", `${path}/output`, {
        query: { follow: true, replay: REPLAY_BYTES },
        signal: current,
      });
      shell = {
        path,
        type: keyboardOf(path, current, (error) => showProblem(failure, "Some input was not sent", error)),
      };
      screen.clear();
      screen.focus();
      resize();
      setText(status, "Connected. Shift+Esc leaves the terminal.");
      const result = await showOutput(reply, screen, old !== null);
      current.throwIfAborted();
      shell = null;
      if (result.error && result.remedy)
        showProblem(failure, "The shell has ended", `${result.error}; ${result.remedy}`);
      setText(status, `The shell has ended (${outcome(result)}).`);
    } catch (error) {
      if (current.aborted) return;
      shell = null;
      setText(status, "Not connected.");
      showProblem(failure, "The terminal is not connected", error);
      reconnect.hidden = false;
    }
  }

  /** @param {string} [user] */
  async function replace(user) {
    const number = sessionStorage.getItem(memory);
    leavingShell.abort();
    sessionStorage.removeItem(memory);
    // A hang-up, as when a window is closed, spares what was started with nohup. It may have ended already.
    if (number)
      await call("POST", `${jobs}/${number}/signal`, { json: { signal: 1 }, signal }).catch(() => {});
    void connect(user);
  }

  // xterm.js is larger than all the rest, so it is loaded only here.
  async function open() {
    const { openScreen } = await import("./screen.js");
    signal.throwIfAborted();
    return openScreen(glass, signal, {
      onInput: (text) => shell?.type(text),
      onResize: resize,
      onLeave: () => fresh.focus(),
    });
  }

  void connect();
  return el(
    "div",
    "terminal-pane",
    failure,
    el("div", "bezel", glass),
    el("div", "toolbar", status, el("div", "actions", reconnect, fresh, asRoot)),
  );
}
