// What the pages cannot do alone: stay current, add up a choice, take keys, and use a passkey.

const REFRESH_MS = 2000;

/**
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} kind
 * @param {ParentNode} [within]
 * @returns {T[]}
 */
function all(selector, kind, within = document) {
  return [...within.querySelectorAll(selector)].flatMap((element) =>
    element instanceof kind ? [element] : [],
  );
}

/** @returns {void} */
function showLocalTimes() {
  for (const time of all("time", HTMLTimeElement)) {
    time.textContent = new Date(time.dateTime).toLocaleString(undefined, {
      dateStyle: "medium",
      timeStyle: "short",
    });
    time.title = time.dateTime;
  }
}

/**
 * Adds amounts such as `1,200.50 USD` in whole minor units, never as floats.
 * @param {string[]} amounts
 * @returns {string[]}
 */
function totals(amounts) {
  /** @type {Map<string, {minor: bigint, decimals: number}>} */
  const sums = new Map();
  for (const [figure, currency] of amounts.map((amount) => amount.split(" "))) {
    const minor = (sums.get(currency)?.minor ?? 0n) + BigInt(figure.replace(/\D/g, ""));
    sums.set(currency, { minor, decimals: figure.split(".")[1]?.length ?? 0 });
  }
  return [...sums].map(([currency, { minor, decimals }]) => {
    const scale = 10n ** BigInt(decimals);
    const fraction = decimals ? "." + String(minor % scale).padStart(decimals, "0") : "";
    return `${(minor / scale).toLocaleString("en")}${fraction} ${currency}`;
  });
}

/** @returns {void} */
function showChoice() {
  const chosen = all("input[name=call]:checked", HTMLInputElement);
  const known = chosen.flatMap((box) => box.dataset.amount ?? []);
  const parts = totals(known).concat(known.length < chosen.length ? "calls with no known amount" : []);
  for (const tray of all(".tray", HTMLElement)) {
    tray.hidden = chosen.length === 0;
    tray.children[0].textContent = `${chosen.length} chosen: ${parts.join(" + ")}`;
  }
}

/** @type {Map<string, string>} */
const lastFetched = new Map();

/** @returns {Promise<void>} */
async function refresh() {
  const reply = await fetch(location.href);
  if (reply.redirected) return location.reload();
  const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
  for (const part of all("[data-live]", HTMLElement)) {
    const next = fresh.getElementById(part.id);
    if (!next || lastFetched.get(part.id) === next.innerHTML) continue;
    lastFetched.set(part.id, next.innerHTML);
    // A choice holds a digest, so a call that has changed is no longer chosen.
    const chosen = all(":checked", HTMLInputElement, part).map((box) => box.value);
    const focused = document.activeElement;
    const row = part.contains(focused) ? focused?.closest("tr")?.id : undefined;
    part.replaceChildren(...next.childNodes);
    all("input", HTMLInputElement, part).forEach((box) => (box.checked = chosen.includes(box.value)));
    if (row) all(`#${row} ${focused?.localName}`, HTMLElement)[0]?.focus();
  }
  // A call's page is never changed under someone who is deciding.
  for (const status of all("[data-watch]", HTMLElement)) {
    if (fresh.getElementById(status.id)?.dataset.steps === status.dataset.steps) continue;
    if (!document.querySelector("textarea")) return location.reload();
    all("#moved", HTMLElement)[0].hidden = false;
  }
  showLocalTimes();
  showChoice();
}

/** @returns {Promise<void>} */
async function stayCurrent() {
  if (!document.hidden) await refresh().catch(() => {});
  setTimeout(stayCurrent, REFRESH_MS);
}

/**
 * No key decides anything: `a` and `r` only move to the control.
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

/**
 * @param {HTMLFormElement} form
 * @param {HTMLInputElement} challenge
 * @returns {Promise<void>}
 */
async function usePasskey(form, challenge) {
  const body = new URLSearchParams(
    all("input", HTMLInputElement, form).map(({ name, value }) => [name, value]),
  );
  body.set("link", location.hash.slice(1));
  const given = await (await fetch(challenge.dataset.from ?? "", { method: "POST", body })).json();
  if (given.error) throw new Error(given.error.message);
  const credential = given.options.user
    ? await navigator.credentials.create({
        publicKey: PublicKeyCredential.parseCreationOptionsFromJSON(given.options),
      })
    : await navigator.credentials.get({
        publicKey: PublicKeyCredential.parseRequestOptionsFromJSON(given.options),
      });
  challenge.value = given.challenge;
  all("[name=credential]", HTMLInputElement, form)[0].value = JSON.stringify(credential);
  form.submit();
}

for (const challenge of all("[name=challenge]", HTMLInputElement)) {
  const form = challenge.form;
  form?.addEventListener("submit", (event) => {
    event.preventDefault();
    usePasskey(form, challenge).catch((/** @type {Error} */ error) =>
      Object.assign(all("[role=alert]", HTMLElement, form)[0], { hidden: false, textContent: error.message }),
    );
  });
}
for (const every of all("[data-all]", HTMLInputElement)) {
  every.addEventListener("change", () => {
    for (const box of all("input[name=call]", HTMLInputElement)) box.checked = every.checked;
  });
}

document.addEventListener("keydown", takeKey);
document.addEventListener("change", showChoice);
showLocalTimes();
showChoice();
if (document.querySelector("#list[data-live], [data-watch]")) setTimeout(stayCurrent, REFRESH_MS);
