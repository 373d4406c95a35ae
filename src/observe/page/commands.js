// Text to paste, with its button.

import { byId, el, patch, prose, set } from "./dom.js";

const NO_COMMAND = ["wait", "done"];
const CONFIRMATION_MS = 2000;

/** @type {number | undefined} */
let confirmation;

/** @param {string} text */
export function command(text) {
  const button = set(el("button.copy", "Copy"), { type: "button", "aria-label": `Copy ${text.slice(0, 80)}` });
  return el("span.pasteable", el("code.command", text), button);
}

/** @param {Progress} topic */
export function hasStep({ next }) {
  return !NO_COMMAND.includes(next);
}

/**
 * A topic's next step is a word, a command, or a shell's comment that says what a person must decide.
 * @param {string} next @returns {Child[]}
 */
export function step(next) {
  if (NO_COMMAND.includes(next)) return [next];
  return next.startsWith("# ") ? prose(next.slice(2)) : [command(next)];
}

/** It has no topology file for a command to name. @param {Status} status */
export function isDemo({ example }) {
  return example !== null;
}

/** @param {HTMLButtonElement} button */
export async function copyBeside(button) {
  const code = /** @type {Element} */ (button.previousElementSibling);
  getSelection()?.selectAllChildren(code);
  let isCopied = true;
  try {
    await navigator.clipboard.writeText(code.textContent ?? "");
  } catch {
    // Browsers have that interface only for HTTPS and localhost.
    isCopied = document.execCommand("copy");
  }
  patch(byId("copied"), isCopied ? "Copied" : "Selected. Copy it with your keyboard");
  clearTimeout(confirmation);
  confirmation = setTimeout(() => patch(byId("copied")), CONFIRMATION_MS);
}
