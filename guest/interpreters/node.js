// Starts the JavaScript runner, whose modules arrive in the environment.
"use strict";

const PREFIX = "KILN_SOURCE_node";
// A cell may well declare a function named `process`.
const GLOBALS = { process, console, Buffer, setImmediate };
const sources = { ...process.env };
/** @type {Record<string, {exports: unknown}>} */
const loaded = {};

/** @param {string} name */
function load(name) {
  const own = /^\.\/(\w+)\.js$/.exec(name)?.[1];
  if (!own) return require(name);
  if (!loaded[own]) {
    const source = sources[`${PREFIX}_${own}`] ?? "";
    const run = require("node:vm").compileFunction(source, ["module", "require", ...Object.keys(GLOBALS)], {
      filename: `kiln:${own}`,
    });
    run((loaded[own] = { exports: {} }), load, ...Object.values(GLOBALS));
  }
  return loaded[own].exports;
}

for (const name of Object.keys(sources)) if (name.startsWith(PREFIX)) delete process.env[name];
// Only code that Node itself has loaded may use import().
load("./runner.js").main(process.argv[1], (/** @type {string} */ name) => import(name));
