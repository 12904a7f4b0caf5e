// The chosen flow: whether it delivers and if not why, its totals, and its graph.
import { age, byId, element, exactly, fill, linkTo, showFacts, write, writeOrHide } from "./dom.js";
import { showGraph } from "./graph.js";
import { ofSources, reasonOf, refusedBy, statusOf } from "./status.js";

const USUAL_REASONS = {
  starting: "The flow is opening its store and starting its tasks.",
  stopping: "The flow takes in nothing new, and is finishing what it holds.",
  restarting: "A task died, and the flow is starting again.",
};

function showVerdict(flow, now) {
  const verdict = flow.phase === "failed" ? null : flow.unhealthy;
  byId("verdict").hidden = !verdict;
  if (!verdict) return;
  write(byId("reason"), `${reasonOf(verdict)}${verdict.task ? ` at ${verdict.task}` : ""} for ${age(now - verdict.since)}`);
  write(byId("cause"), verdict.message);
  const task = flow.tasks.find(({ name }) => name === verdict.task);
  writeOrHide(byId("inspect"), task?.kept ? "See the failed events" : "");
  byId("inspect").href = linkTo({ flow: flow.name, task: verdict.task, show: "failures" });
}

function factsOf(flow, now) {
  const total = (figure) => ofSources(flow, figure);
  const mishap = (label, number) => [label, number && exactly(number), "bad"];
  const failed = total((task) => task.failed);
  return [
    ["Received", exactly(total((task) => task.received))],
    ["Delivered", exactly(total((task) => task.acked))],
    ["Failed", exactly(failed), failed ? "bad" : ""],
    mishap("Refused", total(refusedBy)),
    mishap("Dead letters", total((task) => task.dead_lettered)),
    mishap("Dropped", total((task) => task.dropped)),
    ["Backlog", flow.backlog !== null && exactly(flow.backlog)],
    ["Last success", flow.last_success === null ? "none yet" : `${age(now - flow.last_success)} ago`],
  ];
}

export function showFlow(flow, chosenTask, now, stale) {
  const { label, tone } = statusOf(flow, stale);
  write(byId("name"), flow.name);
  write(byId("state"), label);
  byId("state").className = `pill ${tone}`;
  showVerdict(flow, now);
  const why = flow.why || USUAL_REASONS[flow.phase] || "", verdict = byId("verdict").hidden ? "" : flow.unhealthy.message;
  writeOrHide(byId("why"), why === verdict ? "" : why);
  byId("why").className = `callout ${tone}`;
  const untold = flow.problems.filter(({ message }) => !why.includes(message) && !verdict.includes(message));
  fill(byId("problems"), untold, ({ task, message }) => element("li", "callout slow", task ? `${task}: ${message}` : message));
  byId("facts").hidden = byId("hint").hidden = !flow.tasks.length;
  showFacts(byId("facts"), factsOf(flow, now));
  showGraph(flow, chosenTask, stale);
}
