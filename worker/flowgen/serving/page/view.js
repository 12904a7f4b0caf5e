// Asks the worker for its state, and shows what the address chooses: #flow=NAME&task=NAME&show=failures.
import { age, byId, element, fill, write, writeOrHide } from "./dom.js";
import { showFlow } from "./flow.js";
import { showList } from "./flow_list.js";
import { cardOf } from "./graph.js";
import { showPanel } from "./panel.js";
import { failingFirst, statusOf } from "./status.js";

const MILLISECONDS_BETWEEN_READS = 1000, MILLISECONDS_UNTIL_STALE = 3500, MILLISECONDS_FOR_AN_ANSWER = 10000;
const phone = matchMedia("(max-width: 760px)");
let state = null, answeredAt = Date.now(), isUnreachable = false;
let shown = {}; // the names of the flow and the task

function showConnection(stale) {
  write(byId("connection"), stale ? "The worker does not answer" : state ? "Live" : "Connecting");
  byId("connection").className = stale ? "state bad" : state ? "state good" : "";
  document.body.classList.toggle("stale", stale);
  const seconds = (Date.now() - answeredAt) / 1000;
  const since = `This page is stale: it shows the worker as it was ${age(seconds)} ago.`;
  writeOrHide(byId("stale"), stale && state ? `${since} The worker has stopped or is frozen, or the connection is lost.` : "");
}

function render() {
  const stale = isUnreachable || Date.now() - answeredAt > MILLISECONDS_UNTIL_STALE;
  showConnection(stale);
  if (!state) return;
  const choice = new URLSearchParams(location.hash.slice(1)), flows = failingFirst(state.flows);
  const named = (name) => flows.find((flow) => flow.name === name);
  const flow = choice.has("flow") ? named(choice.get("flow")) : named(shown.flow) ?? flows[0];
  const task = flow?.tasks.find(({ name }) => name === choice.get("task"));
  shown = { flow: flow?.name, task: task?.name };

  fill(byId("notices"), state.notices, ({ title, errors }) =>
    element("div", "callout bad", element("b", "", title), ...errors.map((error) => element("p", "quoted", error))));
  showList(flows, flow, stale);
  document.body.classList.toggle("listing", flows.length > 1 && !choice.has("flow"));
  byId("back").hidden = flows.length < (flow ? 2 : 1);
  byId("back").classList.toggle("needed", !flow);
  byId("flow").hidden = !flow;
  writeOrHide(byId("empty"), flow ? "" : flows.length ? `This worker has no flow named ${choice.get("flow")}.` : "This worker has no flows.");
  if (flow) showFlow(flow, task, state.now, stale);
  showPanel(flow, task, choice.get("show"));
  // On a phone the panel covers the rest, which the keyboard must then not reach.
  document.querySelector("main").inert = phone.matches && Boolean(task);
  document.title = flow ? `${flow.name}: ${statusOf(flow, stale).label} · Flowgen` : "Flowgen";
}

// The keyboard follows the choice: into the panel as it opens, and back to its task as it closes.
addEventListener("hashchange", () => {
  const before = shown;
  render();
  if (shown.task) {
    if (shown.task !== before.task || shown.flow !== before.flow) byId("tapped").focus();
  } else if (before.task && shown.flow === before.flow) cardOf(before.task)?.focus();
  else if (byId("name").checkVisibility()) byId("name").focus();
  else byId("flows").querySelector("[tabindex='0']")?.focus();
});
byId("search").addEventListener("input", render);
phone.addEventListener("change", render);
setInterval(render, MILLISECONDS_BETWEEN_READS); // a frozen worker neither answers nor refuses

for (;;) {
  try {
    state = await (await fetch("ui/state", { signal: AbortSignal.timeout(MILLISECONDS_FOR_AN_ANSWER) })).json();
    [answeredAt, isUnreachable] = [Date.now(), false];
  } catch {
    isUnreachable = true;
  }
  render();
  await new Promise((resolve) => setTimeout(resolve, MILLISECONDS_BETWEEN_READS));
}
