// The runner's side of its talk with the host: requests on stdin, and messages among what cells print.
"use strict";
const fs = require("node:fs");
const net = require("node:net");

// Copies of stdin, stdout and stderr, which the shell that starts Node has made.
const [REQUESTS_FD, STDOUT_FD, STDERR_FD] = [3, 4, 5];
const MARK = Buffer.from("\xff\xfekiln\xfe", "latin1");
const END = Buffer.of(0xff);
const PAYLOAD_BYTES = 4096 - MARK.length - 2; // a pipe lets no other writer into a write of this much

/** @typedef {Record<string, string[]>} Request */
/** @typedef {Record<string, string>} Fields */

/** @returns {AsyncGenerator<Request>} */
async function* readRequests() {
  /** @type {Request} */
  let request = {};
  let unfinished = "";
  for await (const chunk of new net.Socket({ fd: REQUESTS_FD, writable: false }).setEncoding("utf8")) {
    const fields = chunk.split("\0");
    fields[0] = unfinished + fields[0];
    unfinished = fields.pop();
    for (const field of fields) {
      const name = field.slice(0, field.indexOf("="));
      if (name === "hello") request = {};
      (request[name] ??= []).push(field.slice(name.length + 1));
      if (name !== "id") continue;
      yield request;
      request = {};
    }
  }
}

/** Node writes to a full pipe later, so what a cell prints would come after its end. */
function blockOnOutputs() {
  for (const stream of [process.stdout, process.stderr])
    /** @type {any} */ (stream)._handle?.setBlocking(true);
}

/** @param {number} fd @param {Buffer} packet */
function write(fd, packet) {
  try {
    fs.writeSync(fd, packet);
  } catch {
    blockOnOutputs(); // another process has changed the pipe's mode
    fs.writeSync(fd, packet);
  }
}

/** @param {Fields} fields */
function send(fields, fd = STDOUT_FD) {
  const texts = Object.entries(fields).map(
    ([name, value]) => `${name}=${value.replaceAll("\0", "\ufffd")}\0`,
  );
  const message = Buffer.from(texts.join(""));
  for (let at = 0; at < message.length; at += PAYLOAD_BYTES) {
    const flags = (at === 0 ? 1 : 0) + (at + PAYLOAD_BYTES >= message.length ? 2 : 0);
    write(fd, Buffer.concat([MARK, Buffer.from(`${flags}`), message.subarray(at, at + PAYLOAD_BYTES), END]));
  }
}

/** @param {string} id @param {Fields} fields */
function answer(id, fields) {
  send({ answers: id }, STDERR_FD);
  send({ answers: id, ...fields });
}

module.exports = { answer, blockOnOutputs, readRequests, send };
