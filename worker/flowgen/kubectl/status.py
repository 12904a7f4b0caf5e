"""`kubectl flowgen status`."""

from collections.abc import Sequence

from flowgen.kubectl.client import Body
from flowgen.kubectl.flow import ClusterFlow, is_ready, waiting_reason
from flowgen.runtime.logs import one_line


def show_status(flow: ClusterFlow) -> None:
    status, metadata = flow.status, flow.body["metadata"]
    upgrade = status.get("upgrade")
    facts = [
        ("Flow", f"{metadata['namespace']}/{flow.name}"),
        ("Note", None if flow.is_seen() else "The operator has not yet seen the latest spec."),
        ("Health", status.get("health")),
        *((item["type"], _condition(item)) for item in status.get("conditions", [])),
        ("Source", status.get("source")),
        ("Address", status.get("address")),
        ("Backlog", status.get("backlog")),
        ("Last success", status.get("lastSuccessTime")),
        ("Store", _store(status.get("store"))),
        ("Next store", _store(status.get("nextStore"))),
        ("Upgrade", upgrade and f"{upgrade['phase']}: {upgrade['message']}"),
        *(("Warning", warning) for warning in status.get("warnings", [])),
    ]
    _print_table([(f"{name}:", value) for name, value in facts if value is not None])
    pods = flow.pods()
    print()
    _print_table([("POD", "READY", "STATUS", "RESTARTS"), *map(_pod_row, pods)] if pods else [("It has no pods.",)])


def _condition(item: Body) -> str:
    return f"{item['status']} ({item['reason']}) {item['message']}"


def _store(store: Body | None) -> str | None:
    if store is None:
        return None
    cache = store["cache"]
    return f"nats at {cache['url']}" if cache.get("type") == "nats" and "url" in cache else cache.get("type")


def _pod_row(pod: Body) -> tuple[object, ...]:
    leaving = "deletionTimestamp" in pod["metadata"]
    phase = "Terminating" if leaving else waiting_reason(pod).get("reason") or pod["status"].get("phase")
    restarts = sum(container["restartCount"] for container in pod["status"].get("containerStatuses", []))
    return pod["metadata"]["name"], is_ready(pod), phase, restarts


def _print_table(rows: Sequence[Sequence[object]]) -> None:
    # A message may quote an event, which must not steer the terminal.
    cells = [[one_line(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
