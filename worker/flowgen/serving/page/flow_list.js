// The list of flows. It is one stop for Tab, and the arrow keys move within it.
import { byId, count, element, linkTo, write } from "./dom.js";
import { hasRates, ofSources, refusedBy, statusOf } from "./status.js";

const list = byId("flows"), search = byId("search");
const rows = new Map();
const links = () => [...list.querySelectorAll("a")];

function newRow(name) {
  const status = element("span", ""), figures = element("span", "figures");
  const link = element("a", "", element("b", "", name), status, figures);
  link.href = linkTo({ flow: name });
  return { item: element("li", "", link), link, status, figures };
}

function matches(flow, stale) {
  const words = [flow.name, statusOf(flow, stale).label, ...flow.tasks.flatMap((task) => [task.name, task.type])];
  const text = words.join(" ").toLowerCase();
  return search.value.toLowerCase().split(/\s+/).every((word) => text.includes(word));
}

function figuresOf(flow, stale) {
  const failed = ofSources(flow, (task) => task.failed), refused = ofSources(flow, refusedBy);
  return [
    flow.ready && hasRates(flow, stale) && `${count(ofSources(flow, (task) => task.rate))}/s`,
    failed && `${count(failed)} failed`,
    refused && `${count(refused)} refused`,
  ].filter(Boolean).join(" · ");
}

export function showList(flows, chosen, stale) {
  byId("list").hidden = flows.length < 2;
  for (const name of rows.keys()) if (!flows.some((flow) => flow.name === name)) rows.delete(name);
  const found = flows.filter((flow) => matches(flow, stale));
  const tabStop = found.includes(chosen) ? chosen : found[0];
  const items = found.map((flow) => {
    if (!rows.has(flow.name)) rows.set(flow.name, newRow(flow.name));
    const { item, link, status, figures } = rows.get(flow.name), { label, tone } = statusOf(flow, stale);
    write(status, label);
    status.className = `state ${tone}`;
    write(figures, figuresOf(flow, stale));
    link.setAttribute("aria-current", flow === chosen);
    link.tabIndex = flow === tabStop ? 0 : -1;
    return item;
  });
  if (items.length !== list.children.length || items.some((item, index) => item !== list.children[index])) {
    const focused = document.activeElement;
    list.replaceChildren(...items);
    if (list.contains(focused)) focused.focus();
  }
  const failing = stale ? 0 : flows.filter((flow) => statusOf(flow).rank === 0).length;
  const shown = found.length === flows.length ? flows.length : `${found.length} of ${flows.length}`;
  write(byId("tally"), `${shown} flows${failing ? `, ${failing} failing` : ""}`);
}

byId("list").addEventListener("keydown", (event) => {
  const stops = [search, ...links()], step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (step) stops[stops.indexOf(event.target) + step]?.focus();
  else if (event.key === "Enter" && event.target === search) links()[0]?.click();
  else return;
  event.preventDefault();
});

document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === search || !search.checkVisibility()) return;
  event.preventDefault();
  search.focus();
});
