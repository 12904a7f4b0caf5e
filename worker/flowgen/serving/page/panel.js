// The chosen task: its totals, the events that it failed, and a sample of those that it emits.
import { byId, element, exactly, linkTo, showFacts, write, writeOrHide } from "./dom.js";
import { itemOf, parseEntries } from "./events.js";

const MOST_SAMPLES = 30, MILLISECONDS_BETWEEN_READS = 500, MILLISECONDS_FOR_AN_ANSWER = 5000;
const panel = byId("panel"), list = byId("events");
let open = null; // what is shown: a flow, a task, and "failures" or "samples"

function totalsOf(task) {
  const mishap = (label, number) => [label, number && exactly(number), "bad"];
  return [
    ["Received", exactly(task.received)],
    task.is_source ? ["Delivered", exactly(task.acked)] : ["Emitted", exactly(task.emitted)],
    ["Filtered", !task.is_source && exactly(task.filtered)],
    ["Skipped", task.when && exactly(task.skipped)],
    ["When", task.when],
    ["Into", task.into],
    ["Failed", exactly(task.failed), task.failed ? "bad" : ""],
    ["Retries", !task.is_source && exactly(task.retries)],
    ...Object.entries(task.refused ?? {}).map(([status, number]) => mishap(`Refused with ${status}`, number)),
    mishap("Dead letters", task.dead_lettered),
    mishap("Dropped", task.dropped),
    mishap("Gaps", task.gaps),
    ["Backlog", Number.isInteger(task.backlog) && exactly(task.backlog)],
  ];
}

function noteOf({ show, figures }) {
  const isEmpty = !list.children.length;
  if (show === "samples") return isEmpty ? "Waiting for the task to emit an event." : "Up to five events a second, picked at random, newest first.";
  if (!isEmpty) return "The last events that failed here, as the task received them, newest first.";
  return figures.is_source ? "A failed event is kept by the task in which it failed." : "No event has failed here.";
}

// Items that are still wanted stay, with whatever the reader has unfolded or selected in them.
function addEntries(entries, show) {
  const shown = new Set([...list.children].map((item) => item.dataset.at)), wanted = entries.map(({ at }) => `${at}`);
  if (show === "failures") for (const item of [...list.children]) if (!wanted.includes(item.dataset.at)) item.remove();
  list.prepend(...entries.filter(({ at }) => !shown.has(`${at}`)).map(itemOf));
  while (list.children.length > MOST_SAMPLES) list.lastChild.remove();
}

async function read(own) {
  const { flow, task, show, figures } = own;
  if (show === "failures" && own.keptAt === figures.kept_at) return;
  const query = new URLSearchParams({ flow, task, after: list.firstChild?.dataset.at ?? 0 });
  const response = await fetch(`ui/${show}?${query}`, { signal: AbortSignal.timeout(MILLISECONDS_FOR_AN_ANSWER) });
  const text = await response.text();
  if (open !== own || own.paused) return;
  if (response.ok) {
    addEntries(parseEntries(text, show), show);
    own.keptAt = figures.kept_at;
  }
  write(byId("note"), response.ok ? noteOf(own) : text);
}

async function keepReading(own) {
  while (open === own) {
    if (!own.paused && !document.hidden) await read(own).catch(() => {}); // the header says when the worker is gone
    await new Promise((resolve) => setTimeout(resolve, MILLISECONDS_BETWEEN_READS));
  }
}

export function showPanel(flow, task, wanted) {
  panel.hidden = !task;
  if (!task) {
    open = null;
    return;
  }
  const isSameTask = open?.flow === flow.name && open.task === task.name;
  const usual = isSameTask ? open.show : task.kept ? "failures" : "samples";
  const show = ["failures", "samples"].includes(wanted) ? wanted : usual;
  if (!isSameTask || show !== open.show) {
    open = { flow: flow.name, task: task.name, show, figures: task, paused: false };
    list.replaceChildren();
    write(byId("note"), "");
    write(byId("pause"), "Pause");
    byId("tapped").replaceChildren(element("small", "", flow.name), " ", element("span", "", task.name));
    keepReading(open);
  }
  open.figures = task;
  showFacts(byId("totals"), totalsOf(task));
  const failure = task.last_failure;
  const error = task.last_error ? `Last error: ${task.last_error}` : failure && `Last failure, at ${failure.task}: ${failure.message}`;
  writeOrHide(byId("error"), show === "failures" && list.children.length ? "" : error);
  write(byId("show-failures"), `Failed events (${task.kept})`);
  for (const kind of ["failures", "samples"]) byId(`show-${kind}`).ariaPressed = kind === show;
}

function close() {
  if (open) location.hash = linkTo({ flow: open.flow });
}

for (const show of ["failures", "samples"]) {
  byId(`show-${show}`).addEventListener("click", () => location.replace(linkTo({ flow: open.flow, task: open.task, show })));
}
byId("pause").addEventListener("click", () => {
  open.paused = !open.paused;
  write(byId("pause"), open.paused ? "Resume" : "Pause");
});
byId("close").addEventListener("click", close);
document.addEventListener("keydown", (event) => event.key === "Escape" && event.target !== byId("search") && close());
