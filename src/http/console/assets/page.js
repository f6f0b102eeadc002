// Finds elements, and fills in what only the browser knows: local times, and the sum of a choice.

/**
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} kind
 * @param {ParentNode} [within]
 * @returns {T[]}
 */
export function all(selector, kind, within = document) {
  return [...within.querySelectorAll(selector)].flatMap((element) =>
    element instanceof kind ? [element] : [],
  );
}

/**
 * @param {ParentNode} [within]
 * @returns {void}
 */
export function showLocalTimes(within = document) {
  // A page whose days are in another zone shows its times there too.
  const timeZone = all("[data-zone]", HTMLElement)[0]?.dataset.zone;
  for (const time of all("time", HTMLTimeElement, within)) {
    time.textContent = new Date(time.dateTime).toLocaleString(undefined, {
      dateStyle: "medium",
      timeStyle: "short",
      timeZone,
    });
    time.title = time.dateTime;
  }
}

/**
 * The server then counts days as this browser does.
 * @returns {void}
 */
export function tellZone() {
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  document.cookie = `tillkeeper_timezone=${zone}; Path=/; Max-Age=31536000; SameSite=Lax`;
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
export function showChoice() {
  const chosen = all("input[name=call]:checked", HTMLInputElement);
  const known = chosen.flatMap((box) => box.dataset.amount ?? []);
  const parts = totals(known).concat(known.length < chosen.length ? "calls with no known amount" : []);
  for (const tray of all(".tray", HTMLElement)) {
    tray.hidden = chosen.length === 0;
    tray.children[0].textContent = `${chosen.length} chosen: ${parts.join(" + ")}`;
  }
  const boxes = all("input[name=call]:enabled", HTMLInputElement);
  for (const every of all("[data-all]", HTMLInputElement)) {
    every.disabled = boxes.length === 0;
    every.checked = chosen.length > 0 && chosen.length === boxes.length;
  }
}
