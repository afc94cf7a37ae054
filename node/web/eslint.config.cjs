// CommonJS, since only `require` finds packages through NODE_PATH, outside the clone.
const { configs } = require("@eslint/js");
const { browser } = require("globals");

module.exports = [
  {
    files: ["**/*.js"],
    languageOptions: { globals: browser },
    rules: {
      ...configs.recommended.rules,
      eqeqeq: ["error", "always", { null: "ignore" }],
      "no-eval": "error",
      "no-var": "error",
      "prefer-const": ["error", { destructuring: "all" }],
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({
          property,
          message: "Users' text stays text.",
        })),
      ],
    },
  },
];
