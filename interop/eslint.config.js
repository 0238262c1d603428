import js from "@eslint/js";

const node = ["AbortController", "URL", "console", "process"];

export default [
  js.configs.recommended,
  { languageOptions: { globals: Object.fromEntries(node.map((name) => [name, "readonly"])) } },
];
