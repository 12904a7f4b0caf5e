"""Autoscaling on a clock that the tests pass in.

Nothing but the status is carried from one reconcile to the next, so each is also the first after a restart.
"""

import json
import random
from datetime import timedelta

import pytest

from flowgen.flows.resource import FlowStatus
from flowgen_operator import autoscaling
from flowgen_operator.checks import check_spec
from flowgen_operator.conditions import Blocked, Reason
from flowgen_operator.events import events_between
from flowgen_operator.pods import Cause
from flowgen_operator.status import Observed, build_status
from flowgen_operator.troubles import Trouble
from tests.operator.support import HOOK, SHOW, TICK, deployment, flow
from tests.operator.test_status_writes import FAILING, at, report

READ = {"nats_jetstream_subscriber": {"name": "read", "subject": "orders.>"}}
IDLE, EMPTY = report(0, work="idle", backlog=0), report(work="empty", backlog=0)


def busy(backlog, **fields):
    return report(0, work="busy", backlog=backlog, **fields)


class Scaled:
    def __init__(self, replicas=1, **settings):
        self.settings = {"minReplicas": 0, "maxReplicas": 8, "backlogPerReplica": 100} | settings
        self.spec = {"replicas": 5, "autoscaling": self.settings}
        self.status, self.replicas, self.events = {}, replicas, []

    def reconcile(self, seconds, *reports, ready=None, **seen):
        """Returns the replicas that the next reconcile applies."""
        body = {"metadata": {"name": "orders", "generation": 1}, "spec": self.spec, "status": self.status}
        body["spec"] = autoscaling.scaled_spec(body, deployment(self.replicas))
        ready = len(reports) if ready is None else ready
        live = deployment(body["spec"]["replicas"], readyReplicas=ready, availableReplicas=ready)
        status = build_status(body, Observed(deployment=live, reports=list(reports), **seen), at(seconds))
        FlowStatus.model_validate(status)
        self.events += events_between(self.status, status)
        self.looks = autoscaling.next_decisions(self.status, status, at(seconds))
        self.status = json.loads(json.dumps(status))
        self.replicas = autoscaling.scaled_spec(body | {"status": status}, live)["replicas"]
        return self.replicas


def asleep(**settings):
    scaled = Scaled(**settings)
    assert scaled.reconcile(0, IDLE) == scaled.reconcile(1) == 0
    return scaled


@pytest.mark.parametrize(
    ("settings", "seen", "replicas"),
    [
        ({}, busy(100), 1),
        ({}, busy(201), 3),
        ({}, busy(2**62), 8),
        ({"minReplicas": 2}, IDLE, 2),
        ({}, busy(10_000, partitions=3), 3),
        ({"minReplicas": 4}, busy(10_000, partitions=3), 4),
        # A new Flow, a worker that has yet to deliver, one that cannot measure, and an older release's.
        ({}, EMPTY, 1),
        ({}, report(work="busy", backlog=10_000), 1),
        ({}, report(0, backlog=10_000), 1),
        ({}, report(), 1),
    ],
)
def test_the_replicas_follow_the_backlog_within_their_limits(settings, seen, replicas):
    assert Scaled(**settings).reconcile(0, seen) == replicas


def test_a_backlog_that_swings_does_not_make_the_replicas_flap():
    scaled, chance = Scaled(), random.Random(1)
    scaled.reconcile(0, busy(300))

    seen = {scaled.reconcile(seconds, busy(chance.choice([0, 120, 290]))) for seconds in range(0, 3600, 10)}

    assert seen == {3}


def test_a_surplus_is_halved_every_five_minutes_and_a_trickle_keeps_one_worker():
    scaled = Scaled(8)

    seen = {seconds: scaled.reconcile(seconds, busy(0)) for seconds in range(3600)}

    changes = {seconds: count for seconds, count in seen.items() if count != seen.get(seconds - 1)}
    assert changes == {0: 8, 300: 4, 601: 2, 902: 1}


def test_it_goes_to_zero_only_when_every_worker_has_nothing_to_do():
    scaled = Scaled(3)

    assert scaled.reconcile(0, IDLE, IDLE, busy(0)) == 3
    assert scaled.reconcile(1, IDLE, IDLE, report()) == 3
    assert scaled.reconcile(2, IDLE, IDLE, EMPTY) == 0


def test_a_failing_flow_is_neither_scaled_up_nor_hidden_at_zero():
    scaled = Scaled(2)

    assert scaled.reconcile(0, busy(10_000), troubles=[FAILING]) == 2
    assert scaled.reconcile(100, IDLE, troubles=[FAILING]) == 1
    assert scaled.reconcile(200, busy(10_000)) == 8


def test_an_empty_wake_changes_no_condition_and_posts_no_event():
    scaled = asleep(wakeInterval="30s")
    conditions = scaled.status["conditions"]
    assert [(item["status"], item["reason"]) for item in conditions] == [
        ("True", "ScaledToZero"),
        ("False", "NoProblems"),
    ]
    assert scaled.looks == [at(30)]

    for seconds, reports, ready, replicas in [
        *[(29, [], 0, 0), (30, [], 0, 1), (31, [], 0, 1), (33, [EMPTY], 0, 1)],
        *[(34, [report()], 1, 1), (35, [EMPTY], 1, 0), (36, [], 1, 0), (64, [], 0, 0), (65, [], 0, 1)],
    ]:
        assert scaled.reconcile(seconds, *reports, ready=ready) == replicas, seconds
        assert (scaled.status["conditions"], scaled.status["health"]) == (conditions, "Stopped")
    assert scaled.events == []


def test_a_wake_that_finds_a_message_keeps_its_worker_until_that_is_idle():
    scaled = asleep()
    scaled.reconcile(60)

    assert [scaled.reconcile(62, busy(0)), scaled.reconcile(63, busy(0))] == [1, 1]
    assert scaled.status["health"] == "Healthy"
    assert [scaled.reconcile(70, EMPTY), scaled.reconcile(130, IDLE)] == [1, 0]


def test_a_broker_that_is_down_at_a_wake_is_seen_until_it_is_back():
    scaled = asleep()
    scaled.reconcile(60)
    down = {
        "causes": [("orders-1", Cause(Reason.CANNOT_CONNECT, "refused"))],
        "troubles": [Trouble("CannotConnect", "refused", "orders-1")],
    }

    for seconds in (70, 71, 5000):
        assert scaled.reconcile(seconds, report(), ready=0, **down) == 1
        assert (scaled.status["health"], scaled.status["reason"]) == ("Degraded", "CannotConnect")
    assert [scaled.reconcile(5010, EMPTY), scaled.reconcile(5070, IDLE)] == [1, 0]
    assert [event.reason for event in scaled.events] == ["CannotConnect", "Recovered"]


def test_a_look_with_no_answer_ends_in_a_worker_that_stays():
    scaled = asleep()
    scaled.reconcile(60)
    scaled.reconcile(61)
    assert scaled.looks == [at(60) + timedelta(minutes=2)]

    assert scaled.reconcile(180) == scaled.reconcile(181) == 1
    assert scaled.status["reason"] == "Progressing"


def test_a_higher_minimum_or_the_end_of_a_suspension_starts_workers_at_once():
    raised, resumed = asleep(), asleep()
    raised.settings["minReplicas"] = 2
    resumed.spec["suspend"] = True
    resumed.reconcile(2)
    resumed.spec["suspend"] = False

    assert (raised.reconcile(3), resumed.reconcile(3)) == (2, 1)


def test_rejected_settings_take_no_effect_and_the_last_good_ones_go_on():
    invalid = Blocked(Reason.INVALID_FLOW, "no")
    known, new = asleep(), Scaled(3)
    known.settings["minReplicas"] = 9000

    assert [known.reconcile(seconds, blocked=invalid) for seconds in (59, 60)] == [0, 1]
    assert new.reconcile(0, IDLE, blocked=invalid) == 3


@pytest.mark.parametrize(
    ("sources", "settings", "error"),
    [
        ([HOOK], {}, "this flow's sources are 'hook' (http_endpoint); use spec.replicas"),
        ([READ, HOOK], {"minReplicas": 0}, "at least 1, since a worker has to be running for 'hook'"),
        ([READ, TICK], {"minReplicas": 0}, "at least 1, since a worker has to be running for 'tick'"),
        ([READ], {"minReplicas": 4}, "minReplicas must not be above maxReplicas"),
        ([READ], {"wakeInterval": "0s"}, "wakeInterval must be from 1s to 24h"),
        ([READ, HOOK], {}, None),
        ([READ], {"minReplicas": 0}, None),
    ],
)
def test_a_flow_that_cannot_be_autoscaled_is_invalid(sources, settings, error):
    tasks = [task for index, source in enumerate(sources) for task in (source, {"log": {"name": f"log-{index}"}})]

    errors = check_spec(flow(*tasks, autoscaling={"maxReplicas": 3} | settings)["spec"], {}).errors

    assert [error in text for text in errors] == ([True] if error else []), errors


def test_a_flow_that_only_its_leader_runs_cannot_have_more_replicas():
    spec = flow(READ, SHOW, autoscaling={"maxReplicas": 3})["spec"]
    spec["flow"]["require_leader_election"] = True

    [error] = check_spec(spec, {}).errors

    assert "only one worker reads" in error


def test_a_job_cannot_be_autoscaled():
    once = {"generate": {"name": "once", "interval": "1s", "count": 1}}

    [error] = check_spec(flow(once, SHOW, runAs="Job", autoscaling={"maxReplicas": 1})["spec"], {}).errors

    assert "runAs: Job has no replicas to scale" in error
