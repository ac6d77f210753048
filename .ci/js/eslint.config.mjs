import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { files: ["**/*.mjs", "**/*.cjs"], languageOptions: { globals: globals.node } },
  { files: ["**/assets/*.js", "**/suites/dashboard/*.mjs"], languageOptions: { globals: globals.browser } },
];
