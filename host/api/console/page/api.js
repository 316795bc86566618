// Calls the server's routes, with the key in a header.
import { bytes } from "./format.js";
import { currentKey, signOut } from "./session.js";

const MAX_JSON_BYTES = 64 << 20;

/** Its message is the cause and, after a semicolon, the remedy. */
export class Failure extends Error {
  /** @param {string} message @param {number} [status] */
  constructor(message, status = 0) {
    super(message);
    this.status = status;
  }
}

/**
 * @typedef {object} Options
 * @property {Record<string, string | number | boolean | undefined>} [query] empty values are left out
 * @property {object} [json]
 * @property {Blob} [body]
 * @property {string} [sandbox] for E2B's routes inside one
 * @property {string} [node] the one of a cluster that is to answer alone
 * @property {string} [key] to try, in place of the session's
 * @property {AbortSignal} [signal]
 * @property {(names: string[]) => void} [onSilent] is told which nodes of a cluster are missing from the JSON
 */

/** @param {string} method @param {string} path @param {Options} [options] */
export async function request(method, path, { query = {}, json, body, sandbox, node, key, signal } = {}) {
  const url = new URL(path, location.origin);
  for (const [name, value] of Object.entries(query)) if (value) url.searchParams.set(name, `${value}`);
  const headers = new Headers({ "X-API-Key": key ?? currentKey() ?? "" });
  if (json || body) headers.set("Content-Type", json ? "application/json" : "application/octet-stream");
  // Never E2b-Sandbox-Port, with which a program in the guest would answer within this origin.
  if (sandbox) headers.set("E2b-Sandbox-Id", sandbox);
  if (node) headers.set("Kiln-Node", node);

  /** @type {RequestInit} */
  const terms = { method, headers, signal, cache: "no-store", redirect: "error" };
  const reply = await fetch(url, { ...terms, body: json ? JSON.stringify(json) : body }).catch(() => {
    signal?.throwIfAborted();
    throw new Failure("the server does not answer; check that `kiln serve` is running");
  });
  if (reply.ok) return reply;
  const told = await reply.json().catch(() => null);
  const failure = new Failure(
    `${told?.message ?? `the server answered with status ${reply.status}`}`,
    reply.status,
  );
  // Inside a sandbox, 401 can also mean an unknown user.
  if (reply.status === 401 && !key && !sandbox) signOut(failure);
  throw failure;
}

/**
 * The reply, with a body that fails past a size, since a guest can make one endless.
 * @param {Response} reply
 * @param {number} maxBytes
 * @param {string} remedy
 * @param {(count: number) => void} [onProgress]
 */
export function limited(reply, maxBytes, remedy, onProgress) {
  let count = 0;
  /** @type {Failure | undefined} */
  let failure;
  const gate = new TransformStream({
    transform(/** @type {Uint8Array} */ piece, controller) {
      count += piece.length;
      if (count > maxBytes) failure = new Failure(`the console takes at most ${bytes(maxBytes)}; ${remedy}`);
      if (failure) throw failure;
      onProgress?.(count);
      controller.enqueue(piece);
    },
  });
  // With a type of ours, a browser that is led to the blob saves it and renders nothing.
  const headers = { "Content-Type": "application/octet-stream" };
  return new Response(reply.body?.pipeThrough(gate), { headers }).blob().catch((error) => {
    throw (
      failure ?? (error.name === "AbortError" ? error : new Failure("the reply was cut short; try again"))
    );
  });
}

/**
 * Gives the reply's JSON, or null.
 * @param {string} method
 * @param {string} path
 * @param {Options} [options]
 * @returns {Promise<any>}
 */
export async function call(method, path, options) {
  const reply = await request(method, path, options);
  const silent = reply.headers.get("Kiln-Unreachable");
  if (silent) options?.onSilent?.(silent.split(","));
  const whole = await limited(reply, MAX_JSON_BYTES, "use the command line");
  const text = await whole.text();
  options?.signal?.throwIfAborted();
  return text ? JSON.parse(text) : null;
}

/**
 * Yields a stream's lines of JSON, as many at a time as have come.
 * @param {Response} reply
 * @returns {AsyncGenerator<any[]>}
 */
export async function* linesOf(reply) {
  const reader = reply.body?.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; reader;) {
    const { done, value } = await reader.read().catch(() => ({ done: true, value: "" }));
    if (done) return;
    const lines = (rest + value).split("\n");
    rest = lines.pop() ?? "";
    yield lines.map((line) => JSON.parse(line));
  }
}
