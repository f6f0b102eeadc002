// What the pages cannot do alone: stay current, add up a choice, take keys, and use a passkey.

import { stayCurrent } from "./live.js";
import { all, showChoice, showLocalTimes, tellZone } from "./page.js";
import { askForPasskeys } from "./passkey.js";

/**
 * No key decides anything: `a`, `r` and `n` only move to the control.
 * @param {KeyboardEvent} event
 * @returns {void}
 */
function takeKey(event) {
  const typing = document.activeElement?.matches("textarea, select, input:not([type=checkbox])");
  if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
  const links = all(".list .figure a", HTMLElement);
  const row = document.activeElement?.closest("tr");
  const here = links.findIndex((link) => row?.contains(link));
  /** @type {Record<string, HTMLElement | undefined>} */
  const targets = { j: links[here + 1], k: links[here - 1], "/": all("[type=search]", HTMLElement)[0] };
  const target =
    targets[event.key] ?? all("[data-key]", HTMLElement).find((one) => one.dataset.key === event.key);
  if (event.key === "x" && row) all("input", HTMLElement, row)[0]?.click();
  if (target) event.preventDefault();
  target?.focus();
}

for (const every of all("[data-all]", HTMLInputElement)) {
  every.addEventListener("change", () => {
    for (const box of all("input[name=call]:enabled", HTMLInputElement)) box.checked = every.checked;
  });
}
// On a phone, "Reject…" is at the foot of the screen, and its fields may be out of sight.
for (const fold of all(".fold", HTMLDetailsElement)) {
  fold.addEventListener("toggle", () => fold.open && fold.scrollIntoView({ block: "nearest" }));
}
// Each tool comes with an example for the rest of its form.
for (const tools of all("[data-examples]", HTMLSelectElement)) {
  tools.addEventListener("change", () => {
    for (const [name, value] of Object.entries(tools.selectedOptions[0].dataset)) {
      Object.assign(tools.form?.elements.namedItem(name) ?? {}, { value });
    }
  });
}

document.addEventListener("keydown", takeKey);
document.addEventListener("change", showChoice);
tellZone();
showLocalTimes();
showChoice();
askForPasskeys();
stayCurrent();
