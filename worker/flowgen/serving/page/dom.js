// Everything that comes from a flow is put on the page as text, never as markup.
export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

// What has not changed is left alone, so that a reader can select and copy it.
export function write(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

export function writeOrHide(node, text) {
  write(node, text ?? "");
  node.hidden = !text;
}

const shownIn = new WeakMap();

export function fill(node, items, make) {
  const key = JSON.stringify(items);
  if (shownIn.get(node) !== key) node.replaceChildren(...items.map(make));
  shownIn.set(node, key);
}

// Each fact is a label, a value, and perhaps a class. One without a value is left out.
export function showFacts(node, facts) {
  fill(node, facts.filter(([, value]) => value), ([label, value, tone]) =>
    element("div", tone ?? "", element("dt", "", label), element("dd", "", value)));
}

export const linkTo = (choice) => `#${new URLSearchParams(choice)}`;
export const count = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
export const exactly = (number) => number.toLocaleString("en");
export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

export function duration(seconds) {
  if (seconds === null) return "–";
  const [scale, unit] = seconds < 0.001 ? [1e6, "µs"] : seconds < 1 ? [1e3, "ms"] : [1, "s"];
  return `${count(seconds * scale)} ${unit}`;
}

export function age(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.max(Math.floor(seconds / size), 0)} ${unit}`;
}
