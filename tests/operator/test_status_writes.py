"""How often a Flow's status is written, on a clock that the tests pass in.

Nothing but the status is carried from one reconcile to the next, so each is also the first after a restart.
"""

import itertools
import random
from datetime import UTC, datetime, timedelta

from flowgen.flows.resource import PodReport
from flowgen_operator.conditions import Reason
from flowgen_operator.figures import Figures
from flowgen_operator.pods import Cause
from flowgen_operator.status import Observed, build_status
from flowgen_operator.troubles import Trouble, troubles_of
from tests.operator.support import deployment

START = datetime(2030, 1, 1, tzinfo=UTC)
FAILING = Trouble("Failing", "Task 'price': no such field", "orders-1")


def at(seconds):
    return START + timedelta(seconds=seconds)


def text(seconds):
    return f"{at(seconds):%FT%TZ}"


def report(success=None, **fields):
    return PodReport(problems=[], last_success=None if success is None else int(at(success).timestamp()), **fields)


class Flow:
    def __init__(self):
        self.status, self.writes = {}, []

    def reconcile(self, seconds, *reports, troubles=()):
        body = {"metadata": {"name": "orders", "generation": 1}, "spec": {}, "status": self.status}
        observed = Observed(deployment=deployment(), reports=list(reports), troubles=list(troubles))
        if (status := build_status(body, observed, at(seconds))) != self.status:
            self.status = status
            self.writes.append(seconds)
        return status


def test_an_idle_flow_is_never_written_again():
    flow = Flow()

    for seconds in range(0, 7200, 60):
        flow.reconcile(seconds, report(0, backlog=0), report(backlog=0))

    assert flow.writes == [0]
    assert (flow.status["health"], flow.status["backlog"], flow.status["lastSuccessTime"]) == ("Healthy", 0, text(0))


def test_a_steady_flow_is_written_once_in_ten_minutes_though_its_replicas_report_by_turns():
    flow, chance, reports = Flow(), random.Random(1), {}

    for seconds in range(0, 7200, 5):
        if seconds % 200 == 0:
            reports[seconds % 600] = report(seconds, backlog=chance.randrange(300), backlog_noise=300)
        flow.reconcile(seconds, *reports.values())

    assert len(flow.writes) == 12
    assert all(later - earlier >= 600 for earlier, later in itertools.pairwise(flow.writes))
    assert flow.status["lastSuccessTime"] >= text(7200 - 800)


def test_the_last_success_before_a_flow_goes_idle_is_written_when_its_turn_comes():
    flow = Flow()
    flow.reconcile(0.9, report(0))

    assert flow.reconcile(600.5, report(100))["lastSuccessTime"] == text(0)
    assert Figures(flow.status, [report(100)], at(600.5)).held_until() == [at(601)]
    assert flow.reconcile(601, report(100))["lastSuccessTime"] == text(100)
    assert Figures(flow.status, [report(100)], at(601)).held_until() == []


def test_a_scheduled_run_and_a_change_of_health_are_written_at_once():
    flow = Flow()
    flow.reconcile(0, report(0))

    assert flow.reconcile(60, report(60, scheduled=True), report(0))["lastSuccessTime"] == text(60)
    failing = flow.reconcile(80, report(70), troubles=[FAILING])
    assert (failing["health"], failing["reason"], failing["lastSuccessTime"]) == ("Degraded", "Failing", text(70))
    mended = flow.reconcile(81, report(81))
    assert (mended["health"], mended["reason"], mended["lastSuccessTime"]) == ("Healthy", "Available", text(81))


def test_the_last_success_outlasts_its_pod_and_never_goes_backwards():
    flow = Flow()
    flow.reconcile(500, report(500))

    for reports in ([], [report()], [report(400, scheduled=True)], [report(10**6, scheduled=True)]):
        assert flow.reconcile(5000, *reports)["lastSuccessTime"] == text(500)


def test_the_backlog_is_the_largest_and_is_written_when_halved_or_doubled_but_not_within_thirty_seconds():
    flow = Flow()
    steps = [(0, 100, 100), (100, 199, 100), (101, 200, 200), (130, 900, 200), (132, 900, 900), (200, 451, 900)]
    steps += [(201, 450, 450), (300, 0, 0)]

    for seconds, backlog, shown in steps:
        assert flow.reconcile(seconds, report(backlog=0), report(backlog=backlog), report())["backlog"] == shown
    assert Figures(flow.status, [report()], at(310)).held_until() == [at(331)]
    assert "backlog" not in flow.reconcile(331, report())


def test_a_move_within_the_noise_waits_for_another_write_or_for_the_flow_to_be_idle():
    flow = Flow()
    flow.reconcile(0, report(0, backlog=10, backlog_noise=50))

    assert flow.reconcile(60, report(0, backlog=40, backlog_noise=50))["backlog"] == 10
    assert flow.reconcile(90, report(0, backlog=40, backlog_noise=50), troubles=[FAILING])["backlog"] == 40
    assert flow.reconcile(91, report(0, backlog=40, backlog_noise=50))["backlog"] == 40
    assert flow.reconcile(600, report(0, backlog=0, backlog_noise=50))["backlog"] == 40
    assert flow.reconcile(700, report(0, backlog=0, backlog_noise=50))["backlog"] == 0


def test_a_crash_has_its_reason_before_the_deployment_counts_it():
    observed = Observed(deployment=deployment(), causes=[("orders-1", Cause(Reason.OOM_KILLED, "out of memory"))])

    status = build_status({"metadata": {"name": "orders", "generation": 1}, "spec": {}}, observed, START)

    assert status["conditions"][0]["reason"] == "OOMKilled"


def test_a_reported_reason_that_is_no_word_is_replaced():
    problems = [
        {"task": "t", "reason": reason, "message": f"of '{reason}'"} for reason in ("", "two words", "OffsetGap")
    ]
    found = troubles_of({"metadata": {"name": "pod"}, "status": {}}, PodReport(problems=problems), [], at(0))
    assert [trouble.reason for trouble in found] == ["TaskProblem", "TaskProblem", "OffsetGap"]
