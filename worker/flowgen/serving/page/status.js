// What a flow's state comes to in a few words, for the list and the flow's own heading.
import { sum } from "./dom.js";

const SECONDS_OF_A_FRESH_RATE = 5;
const REASONS = { CannotConnect: "Cannot connect", DeadLettering: "Dead-lettering" };
const PHASES = {
  failed: ["Cannot start", "bad"],
  restarting: ["Restarting", "slow"],
  waiting: ["Waiting", "slow"],
  starting: ["Starting", "slow"],
  stopping: ["Stopping", "quiet"],
  running: ["Running", "good"],
  standby: ["On standby", "quiet"],
  finished: ["Finished", "quiet"],
};

export const reasonOf = ({ reason }) => REASONS[reason] ?? reason;
export const refusedBy = (task) => sum(Object.values(task.refused ?? {}));
export const ofSources = (flow, figure) => sum(flow.tasks.filter(isIntake).map(figure));
// A dead letter has been counted once already, by the source that it came from.
const isIntake = (task) => task.is_source && task.type !== "dead_letter";

// The first answer after a long time has that whole time's mean.
export const hasRates = (flow, stale) => !stale && flow.interval !== null && flow.interval < SECONDS_OF_A_FRESH_RATE;

export function statusOf(flow, stale) {
  const [label, tone] = flow.unhealthy && flow.phase !== "failed" ? [reasonOf(flow.unhealthy), "bad"] : PHASES[flow.phase];
  const rank = { bad: 0, slow: 1 }[tone] ?? 2;
  return stale ? { label: "Unknown", tone: "quiet", rank } : { label, tone, rank };
}

export function failingFirst(flows) {
  const rank = (flow) => statusOf(flow).rank;
  return flows.toSorted((one, other) => rank(one) - rank(other) || one.name.localeCompare(other.name, "en", { numeric: true }));
}
