// Sets the checks for all JavaScript.
import { createRequire } from "node:module";

const require = createRequire(new URL("../../build/clients/node/", import.meta.url));

export default [
  require("@eslint/js").configs.recommended,
  {
    languageOptions: { globals: require("globals").nodeBuiltin },
    rules: { eqeqeq: "error", "no-shadow": "error", "no-var": "error", "prefer-const": "error" },
  },
  { files: ["guest/**/*.js"], languageOptions: { sourceType: "commonjs", globals: require("globals").node } },
];
