// Turns a cell into a script that V8 takes, with every line where it was.
"use strict";
const vm = require("node:vm");

const IMPORT = "__kilnImport";

/** @param {string} code @returns {string} */
function withoutTypes(code) {
  let sucrase;
  try {
    sucrase = require(String("sucrase"));
  } catch {
    throw new Error("TypeScript cells need the npm package sucrase; use the image code-interpreter");
  }
  const options = { transforms: ["typescript"], disableESTransforms: true, keepUnusedImports: true };
  return sucrase.transform(code, options).code;
}

/** @param {any} node @returns {string} */
function importing({ specifiers, source }) {
  const module = `await ${IMPORT}(${source.raw})`;
  const bindings = specifiers.map((/** @type {any} */ { type, local, imported }) => {
    if (type === "ImportNamespaceSpecifier") return `var ${local.name} = ${module};`;
    const name = JSON.stringify(imported ? (imported.name ?? imported.value) : "default");
    return `var ${local.name} = (${module})[${name}];`;
  });
  return bindings.join(" ") || `${module}, undefined;`;
}

/** @param {any} node @returns {Generator<[number, number, string]>} what to put where, in order */
function* editsOf(node) {
  if (node.type === "ImportDeclaration") {
    yield [node.start, node.end, importing(node)];
    return;
  }
  if (node.type === "ImportExpression") yield [node.start, node.start + "import".length, IMPORT];
  if (node.type.startsWith("Export")) yield [node.start, node.declaration?.start ?? node.end, ""];
  for (const child of Object.values(node).flat()) if (typeof child?.type === "string") yield* editsOf(child);
}

/** @param {string} code @returns {string} */
function withoutModuleSyntax(code) {
  let tree;
  try {
    const { parse } = require(String("internal/deps/acorn/acorn/dist/acorn"));
    tree = parse(code, {
      ecmaVersion: "latest",
      allowImportExportEverywhere: true,
      allowAwaitOutsideFunction: true,
    });
  } catch {
    return code; // V8 will say what is wrong with it
  }
  let script = "";
  let at = 0;
  for (const [start, end, text] of [...editsOf(tree)].sort((a, b) => a[0] - b[0])) {
    script += code.slice(at, start) + text + code.slice(start, end).replace(/[^\n]/g, "");
    at = end;
  }
  return script + code.slice(at);
}

/** A cell that is all in braces is an object if it can be. @param {string} code */
function asExpression(code) {
  try {
    new vm.Script(`(${code})`);
    return `(${code})`;
  } catch {
    return code;
  }
}

/** @param {string} code @param {string} language @returns {string} */
function translate(code, language) {
  code = code.replace(/^\ufeff?(#!.*)?/, "");
  if (language === "typescript") code = withoutTypes(code);
  if (/\b(im|ex)port\b/.test(code)) code = withoutModuleSyntax(code);
  return /^\s*\{/.test(code) && /\}\s*$/.test(code) ? asExpression(code) : code;
}

module.exports = { IMPORT, translate };
