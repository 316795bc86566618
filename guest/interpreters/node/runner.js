// Runs JavaScript or TypeScript cells one after another, as a browser's console does: V8 then allows `await`
// at the top, and a `const` that an earlier cell has declared.
"use strict";
const inspector = require("node:inspector");
const path = require("node:path");
const util = require("node:util");
const vm = require("node:vm");
const { IMPORT, translate } = require("./translate.js");
const wire = require("./wire.js");

/** @typedef {import("./wire.js").Fields} Fields */
/** @typedef {import("./wire.js").Request} Request */

const MAX_ERROR_CHARACTERS = 32768;
const MAX_JSON_CHARACTERS = 1 << 20; // of an object or array that is sent as JSON too
/** @type {Record<string, string>} */
const TYPES = {
  "text/plain": "text",
  "text/html": "html",
  "text/markdown": "markdown",
  "image/svg+xml": "svg",
  "image/png": "png",
  "image/jpeg": "jpeg",
  "application/pdf": "pdf",
  "text/latex": "latex",
  "application/json": "json",
  "application/javascript": "javascript",
};

const session = new inspector.Session();
const workdir = process.cwd();
/** @type {Record<string, string>} */
const kept = {};
/** @type {string[][]} each cell's lines */
const cells = [];
let sandbox = "";
/** @type {(reason: unknown) => void} ends the cell under way */
let stop = () => {};

// ---- Showing values ----

/** @param {unknown} value */
function jsonOf(value) {
  return JSON.stringify(value).replace(
    /[^ -~]/g,
    (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

/** @param {unknown} value @returns {Fields} */
function formatsOf(value) {
  const text = typeof value === "string" ? value : util.inspect(value, { depth: 4 });
  try {
    const json =
      Array.isArray(value) || Object.getPrototypeOf(value) === Object.prototype ? jsonOf(value) : "";
    return json && json.length <= MAX_JSON_CHARACTERS ? { text, json } : { text };
  } catch {
    return { text };
  }
}

/** @param {Record<string, any>} bundle @returns {Fields} */
function fromBundle(bundle) {
  const known = Object.entries(bundle).filter(([type]) => TYPES[type]);
  const extra = Object.entries(bundle).filter(([type]) => !TYPES[type]);
  const encode = (/** @type {string} */ name, /** @type {any} */ data) =>
    name === "json"
      ? jsonOf(data)
      : data instanceof Uint8Array
        ? Buffer.from(data).toString("base64")
        : `${data}`;
  const formats = Object.fromEntries(known.map(([type, data]) => [TYPES[type], encode(TYPES[type], data)]));
  return extra.length ? { ...formats, extra: jsonOf(Object.fromEntries(extra)) } : formats;
}

/** With {raw: true} the value is an object of data by MIME type. @param {any} value */
function display(value, { raw = false } = {}) {
  wire.send({ shows: "display", ...(raw ? fromBundle(value) : formatsOf(value)) });
}

// ---- Errors ----

class Exit extends Error {}

/** In place of process.exit, which would end the context with the cell. @param {unknown} status @returns {never} */
function exit(status) {
  const reason = new Exit(`${status ?? 0}`);
  stop(reason);
  throw reason;
}

/** The stack down to the last call from a cell, with the cells' own lines. @param {string} stack */
function usersStack(stack) {
  const lines = stack.split("\n");
  const isCall = (/** @type {string} */ line) => /^\s+at /.test(line);
  const last = lines.findLastIndex((line) => isCall(line) && /\bcell-\d+:/.test(line));
  const withSource = (/** @type {string} */ line) => {
    const [, cell, number] = (isCall(line) && /\bcell-(\d+):(\d+)/.exec(line)) || [];
    const source = cells[Number(cell) - 1]?.[Number(number) - 1];
    return source ? `${line}\n      ${source.trim().slice(0, 200)}` : line;
  };
  return lines.flatMap((line, i) => (i <= last || !isCall(line) ? [withSource(line)] : [])).join("\n");
}

/** @param {any} error @returns {Fields} */
function describe(error) {
  if (error instanceof Exit) {
    const value = error.message;
    return value === "0" ? {} : { name: "ExitStatus", value, traceback: `the cell ended with the status ${value}` };
  }
  const isError = util.types.isNativeError(error);
  const value = isError ? `${error.message}` : formatsOf(error).text;
  const fields = isError
    ? { name: `${error.name}`, value, traceback: usersStack(`${error.stack}`) }
    : { name: "Uncaught", value, traceback: `Uncaught ${value}` };
  return Object.fromEntries(
    Object.entries(fields).map(([name, text]) => [name, text.slice(0, MAX_ERROR_CHARACTERS)]),
  );
}

// ---- Running a cell ----

/** The value that the inspector has described. @param {inspector.Runtime.RemoteObject} remote @returns {any} */
function valueOf({ objectId, value, unserializableValue }) {
  if (!objectId) return unserializableValue ? vm.runInThisContext(unserializableValue) : value;
  const functionDeclaration = "function (found) { globalThis.__kilnValue = found; }";
  session.post("Runtime.callFunctionOn", { objectId, functionDeclaration, arguments: [{ objectId }] });
  const found = Reflect.get(globalThis, "__kilnValue");
  Reflect.deleteProperty(globalThis, "__kilnValue");
  return found;
}

/** @param {inspector.Runtime.ExceptionDetails} details @param {string} name */
function thrownBy({ exception, lineNumber, columnNumber, text }, name) {
  const error = exception ? valueOf(exception) : new Error(text);
  if (error instanceof SyntaxError && !error.stack?.includes(name))
    error.stack = `SyntaxError: ${error.message}\n    at ${name}:${lineNumber + 1}:${columnNumber + 1}`;
  return error;
}

// Node can break into code that never yields only while it runs a script.
const watched = new vm.Script("__kilnStart()");

/** @param {string} script @param {string} name @returns {Promise<unknown>} */
function evaluate(script, name) {
  return new Promise((resolve, reject) => {
    const order = { expression: `${script}\n//# sourceURL=${name}`, replMode: true, objectGroup: "cell" };
    const start = () =>
      session.post("Runtime.evaluate", order, (failure, /** @type {any} */ reply) => {
        if (failure) reject(failure);
        else if (reply.exceptionDetails) reject(thrownBy(reply.exceptionDetails, name));
        else resolve(valueOf(reply.result));
      });
    Object.defineProperty(globalThis, "__kilnStart", { value: start, configurable: true });
    watched.runInThisContext({ breakOnSigint: true, displayErrors: false });
  });
}

/** @param {string} code @param {string} language @returns {Promise<Fields>} */
async function execute(code, language) {
  cells.push(code.split("\n"));
  const stopped = new Promise((_, reject) => (stop = reject));
  try {
    const value = await Promise.race([
      evaluate(translate(code, language), `cell-${cells.length}`),
      stopped,
    ]);
    if (value !== undefined) wire.send({ shows: "main", ...formatsOf(value) });
    return {};
  } catch (error) {
    return describe(error);
  } finally {
    stop = () => {};
    await new Promise(setImmediate); // Node reports a promise that nobody has handled only between two tasks
    session.post("Runtime.releaseObjectGroup", { objectGroup: "cell" });
  }
}

/** @param {string[] | undefined} settings */
function variablesOf(settings = []) {
  return settings.map((setting) => setting.split(/=(.*)/s, 2));
}

/** @param {Request} request @param {string} language */
async function run(request, language) {
  for (const [name, value] of variablesOf(request.keep))
    if (kept[name] !== value) process.env[name] = kept[name] = value;
  const own = variablesOf(request.env);
  const before = own.map(([name]) => process.env[name]);
  for (const [name, value] of own) process.env[name] = value;
  wire.blockOnOutputs();
  const failure = await execute(request.code[0], language);
  if (request.unseen) cells.pop();
  own.forEach(([name], i) =>
    before[i] === undefined ? delete process.env[name] : (process.env[name] = before[i]),
  );
  return failure;
}

// ---- The whole ----

/** V8's generator came with the memory of a sandbox's copy, and cannot be seeded. */
function reseed() {
  const fs = require("node:fs");
  const words = new Uint32Array(4096);
  let left = 0;
  Math.random = () => {
    if (left === 0) {
      const fd = fs.openSync("/dev/urandom", "r");
      left = fs.readSync(fd, words) / words.BYTES_PER_ELEMENT;
      fs.closeSync(fd);
    }
    return ((words[--left] >>> 5) * 2 ** 26 + (words[--left] >>> 6)) / 2 ** 53;
  };
}

/** @param {string} id @returns {Fields} */
function greet(id) {
  if (sandbox && sandbox !== id) reseed();
  sandbox = id;
  return { workdir };
}

/** Lets cells load what `npm install --global` has installed. @param {(name: string) => Promise<unknown>} load */
function offerPackages(load) {
  const { require: cellsRequire, module: cellsModule } = /** @type {any} */ (globalThis);
  cellsModule.paths.push(
    "/usr/local/lib/node_modules",
    path.join(process.execPath, "../../lib/node_modules"),
  );
  const importing = (/** @type {string} */ name) =>
    load(name).catch((error) =>
      error.code === "ERR_MODULE_NOT_FOUND" ? load(cellsRequire.resolve(name)) : Promise.reject(error),
    );
  Object.defineProperty(globalThis, IMPORT, { value: importing });
}

/** @param {string} language @param {(name: string) => Promise<unknown>} load */
async function main(language, load) {
  process.execArgv = [];
  process.argv.length = 1;
  const reallyExit = process.exit;
  process.exit = exit;
  process.on("SIGINT", () => stop(new Error("the cell was interrupted")));
  process.on("uncaughtException", (error) => {
    if (!(error instanceof Exit)) console.error(`Uncaught ${describe(error).traceback}`);
  });
  Object.assign(globalThis, { display });
  offerPackages(load);
  session.connect();
  for await (const request of wire.readRequests()) {
    const fields = request.hello ? greet(request.hello[0]) : await run(request, language);
    wire.answer(request.id[0], { count: `${cells.length}`, ...fields });
  }
  reallyExit();
}

module.exports = { main };
