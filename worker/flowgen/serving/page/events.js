// A failed or sampled event, as an item of the panel's list.
import { element } from "./dom.js";

// A number in an event keeps its digits, even those that JavaScript could not hold.
export function parseEntries(text, field) {
  const exact = (key, value, context) => typeof value === "number" && JSON.rawJSON ? JSON.rawJSON(context.source) : value;
  const entries = JSON.parse(text, exact)[field];
  return JSON.parse(text)[field].map((entry, index) => ({ ...entry, event: entries[index].event }));
}

function outcomeOf({ attempt, will_retry }) {
  if (attempt === undefined) return "";
  return will_retry ? `attempt ${attempt} failed, and was retried` : attempt > 1 ? `failed after ${attempt} attempts` : "failed";
}

export function itemOf(entry) {
  const { data, ...rest } = entry.event, error = entry.error ?? rest.error;
  const time = new Date(entry.at * 1000).toLocaleString([], { month: "short", day: "numeric", hour: "numeric", minute: "2-digit", second: "2-digit" });
  const shortened = (rest.truncated || rest.meta_truncated) && "shortened";
  const summary = [time, outcomeOf(entry), rest.subject, rest.format, shortened].filter(Boolean).join(" · ");
  const details = element("details", "", element("summary", "", summary), element("pre", "", JSON.stringify(rest, null, 2)));
  const text = rest.truncated && typeof data === "string" ? `${data}…` : JSON.stringify(data, null, 2);
  const item = element("li", "", details);
  if (error) item.append(element("p", "quoted", error));
  if (rest.unreadable) item.append(element("p", "quoted", `It cannot be shown: ${rest.unreadable}`));
  item.append(element("pre", "data", text));
  item.dataset.at = entry.at;
  return item;
}
