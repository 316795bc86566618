// Builds elements. A string always becomes a text node, so nothing from a guest is ever parsed as markup.

/** @typedef {Node | string | null | undefined | false} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]> | string} [properties] or its classes alone
 * @param {...Child} children
 */
export function el(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, typeof properties === "string" ? { className: properties } : properties);
  fill(element, ...children);
  return element;
}

/** @param {Element} element @param {...Child} children */
export function fill(element, ...children) {
  element.replaceChildren(...children.flatMap((child) => (child ? [child] : [])));
}

/**
 * Leaves text that is the same alone, and so the user's selection in it.
 * @param {Node} node
 * @param {string} text
 */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** @param {string} tag @param {Record<string, string>} attributes @param {...Node} children */
export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/**
 * A button that takes no second press while its work is under way. It is not disabled, which would lose the
 * focus.
 * @param {string} label
 * @param {() => unknown} work
 * @param {string} [className]
 */
export function button(label, work, className = "") {
  const element = el("button", { type: "button", className }, label);
  element.onclick = async () => {
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    try {
      await work();
    } finally {
      element.ariaBusy = null;
    }
  };
  return element;
}

/** @param {string} label @param {[value: string, text: string][]} choices @param {string} [value] */
export function select(label, choices, value = choices[0][0]) {
  const options = choices.map(([each, text]) =>
    el("option", { value: each, selected: each === value }, text),
  );
  return el("select", { ariaLabel: label }, ...options);
}

/** @param {string} label @param {HTMLElement} input */
export function field(label, input) {
  return el("label", "field", el("span", {}, label), input);
}

/** @param {string[]} headings @param {HTMLElement} body @param {string} className */
export function table(headings, body, className) {
  const cells = headings.map((heading) => el("th", { scope: "col" }, heading));
  return el("div", "card scrolls", el("table", className, el("thead", {}, el("tr", {}, ...cells)), body));
}

/** What stands in for a list with nothing in it. @param {string} title @param {...Child} advice */
export function empty(title, ...advice) {
  return el("div", "card empty", el("h2", {}, title), ...advice.map((line) => line && el("p", {}, line)));
}

/** @param {string} label @param {number} share from 0 to 1 */
export function meter(label, share) {
  const bar = el("div", share >= 1 ? "full" : share >= 0.8 ? "high" : "");
  const percent = Math.round(100 * Math.min(share || 0, 1));
  bar.style.width = `${percent}%`;
  return el("div", { className: "meter", role: "meter", ariaLabel: label, ariaValueNow: `${percent}` }, bar);
}

/** @param {string} state */
export function badge(state) {
  return el("span", `badge ${["running", "paused"].includes(state) ? state : ""}`, state);
}
