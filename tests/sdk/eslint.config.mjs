// Sets the checks for all JavaScript.
import { createRequire } from "node:module";

const require = createRequire(new URL("../../build/clients/node/", import.meta.url));
const PAGE = "host/api/console/page/*.js";
const MARKUP_SINKS = ["innerHTML", "outerHTML", "insertAdjacentHTML", "srcdoc"];

export default [
  require("@eslint/js").configs.recommended,
  { rules: { eqeqeq: "error", "no-shadow": "error", "no-var": "error", "prefer-const": "error" } },
  { ignores: [PAGE], languageOptions: { globals: require("globals").nodeBuiltin } },
  { files: ["guest/**/*.js"], languageOptions: { sourceType: "commonjs", globals: require("globals").node } },
  {
    files: [PAGE],
    languageOptions: { globals: require("globals").browser },
    rules: {
      "no-restricted-properties": [
        "error",
        ...MARKUP_SINKS.map((property) => ({ property, message: "Use dom.js." })),
      ],
    },
  },
];
