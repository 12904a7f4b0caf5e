// A flow's tasks as cards on a grid. The style sheet places them, and the arrows follow where they land.
import { byId, count, duration, element, fill, linkTo, write, writeOrHide } from "./dom.js";
import { hasRates, refusedBy } from "./status.js";

const SVG = "http://www.w3.org/2000/svg", BEND = 16, BESIDE = 12;
let drawn = { shape: null, cards: new Map() };
const resizes = new ResizeObserver(drawArrows);

export const cardOf = (name) => drawn.cards.get(name)?.card;

// A task sits one row below its lowest parent, and as nearly under its parents as there is room.
function layOut(tasks) {
  const places = new Map(), taken = new Set();
  let nextColumn = 0;
  for (const task of tasks) {
    const parents = task.parents.map((name) => places.get(name));
    const row = Math.max(-1, ...parents.map((place) => place.row)) + 1;
    let column = parents.length ? Math.min(...parents.map((place) => place.column)) : nextColumn;
    while (taken.has(`${row},${column}`)) column += 1;
    taken.add(`${row},${column}`);
    nextColumn = Math.max(nextColumn, column + 1);
    places.set(task.name, { row, column });
  }
  return places;
}

function boxOf({ offsetLeft: left, offsetTop: top, offsetWidth: width, offsetHeight: height }) {
  return { left, top, middle: left + width / 2, bottom: top + height };
}

// An arrow that skips rows runs down the gap beside the cards, so that it does not seem to pass through them.
function way(from, to, boxes) {
  const head = "m-5,-7 l5,7 l5,-7";
  const arrive = (x, y) => `C${x},${y + BEND} ${to.middle},${to.top - BEND} ${to.middle},${to.top} ${head}`;
  if (!boxes.some((box) => box.top > from.top && box.top < to.top)) {
    return `M${from.middle},${from.bottom} ${arrive(from.middle, from.bottom)}`;
  }
  const side = from.left - BESIDE, leave = `M${from.left},${from.bottom - 24} q${-BESIDE},0 ${-BESIDE},${BESIDE}`;
  return from.left === to.left
    ? `${leave} V${to.top + 24 - BESIDE} q0,${BESIDE} ${BESIDE},${BESIDE} m-6,-5 l6,5 l-6,5`
    : `${leave} V${to.top - 2 * BEND} ${arrive(side, to.top - 2 * BEND)}`;
}

function drawArrows() {
  const boxes = new Map([...drawn.cards].map(([name, { card }]) => [name, boxOf(card)]));
  for (const [name, { arrows }] of drawn.cards) {
    for (const [parent, path] of arrows) path.setAttribute("d", way(boxes.get(parent), boxes.get(name), [...boxes.values()]));
  }
}

function newCard(flow, task, { row, column }) {
  const figures = ["per second", "in flight", "latency"].map((label) =>
    element("span", "figure", element("b", ""), element("small", "", label)));
  const title = element("span", "title", element("b", "", task.name), " ", element("span", "type", task.type));
  const totals = element("span", "totals"), error = element("span", "error"), badge = element("span", "badge");
  const card = element("button", task.is_source ? "task source" : "task", title, ...figures, totals, error, badge);
  card.dataset.task = task.name;
  card.style.setProperty("--place", `${row + 1} / ${column + 1}`);
  card.addEventListener("click", () => {
    location.hash = linkTo({ flow: flow.name, ...(card.ariaPressed === "true" ? {} : { task: task.name }) });
  });
  const arrows = new Map(task.parents.map((parent) => {
    const path = document.createElementNS(SVG, "path");
    path.classList.add("edge");
    Object.assign(path.dataset, { from: parent, to: task.name });
    return [parent, path];
  }));
  return { card, figures, totals, error, badge, arrows };
}

function draw(flow) {
  const places = layOut(flow.tasks), svg = document.createElementNS(SVG, "svg"), graph = element("div", "graph", svg);
  const cards = new Map(flow.tasks.map((task) => [task.name, newCard(flow, task, places.get(task.name))]));
  svg.ariaHidden = "true";
  resizes.disconnect();
  resizes.observe(graph);
  for (const { card, arrows } of cards.values()) {
    graph.append(card);
    svg.append(...arrows.values());
    resizes.observe(card);
  }
  byId("graph").replaceChildren(graph);
  return cards;
}

function totalsOf(task) {
  const refused = refusedBy(task) && `${count(refusedBy(task))} refused (${Object.keys(task.refused).join(", ")})`;
  const some = (number, label) => number && `${count(number)} ${label}`;
  return [
    [`${count(task.received)} in`, ""],
    [task.is_source ? `${count(task.acked)} delivered` : `${count(task.emitted)} out`, ""],
    [some(task.filtered, "filtered"), ""],
    [some(task.skipped, "skipped"), ""],
    [some(task.backlog, "in backlog"), ""],
    [refused, "bad"],
    [some(task.failed, "failed"), "bad"],
    [some(task.retries, task.retries === 1 ? "retry" : "retries"), "slow"],
  ].filter(([text]) => text);
}

export function showGraph(flow, chosenTask, stale) {
  const shape = JSON.stringify([flow.name, flow.tasks.map((task) => [task.name, task.type, task.parents])]);
  if (shape !== drawn.shape) drawn = { shape, cards: draw(flow) };
  const live = hasRates(flow, stale);
  for (const task of flow.tasks) {
    const { card, figures, totals, error, badge, arrows } = drawn.cards.get(task.name);
    const held = task.slots ? `${task.in_flight}/${task.slots}` : count(task.in_flight);
    [live ? count(task.rate) : "–", stale ? "–" : held, stale ? "–" : duration(task.latency)]
      .forEach((text, index) => write(figures[index].firstChild, text));
    fill(totals, totalsOf(task), ([text, tone]) => element("span", tone, text));
    const ownFailure = task.last_failure?.task === task.name ? task.last_failure.message : null;
    writeOrHide(error, task.last_error ?? ownFailure);
    const isAtFault = !stale && flow.unhealthy?.task === task.name;
    const isBottleneck = !stale && flow.bottleneck === task.name;
    card.classList.toggle("at-fault", isAtFault);
    card.classList.toggle("bottleneck", isBottleneck);
    writeOrHide(badge, task.connected === false ? "disconnected" : isAtFault ? "at fault" : isBottleneck ? "bottleneck" : "");
    card.ariaPressed = task === chosenTask;
    for (const [parent, path] of arrows) path.classList.toggle("moving", live && task.fed_by.includes(parent));
  }
}
