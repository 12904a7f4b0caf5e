"""A task with one fault fails the case that is there to catch it, and for that reason."""

import shutil
from pathlib import Path

import pytest

from flowgen.conformance import ProcessorConformance, SourceConformance
from tests.conformance.outside import pytest_in
from tests.conformance.page import save_in

PROCESSOR_CASES = [name for name in dir(ProcessorConformance) if name.startswith("test_")]
CASES = {*PROCESSOR_CASES, *(name for name in dir(SourceConformance) if name.startswith("test_"))}

# A class of broken_tasks.py, a part of the case's name, and a part of its complaint.
FAULTS = [
    ("ReusesAnOutput", "good_events", "made from another message's"),
    ("LosesMeta", "good_events", "lost its input's meta"),
    ("AnswersEarly", "good_events", "acknowledged before it had its effect"),
    ("ChangesData", "are_not_changed", "changed its input"),
    ("ChangesMeta", "are_not_changed", "changed its input"),
    ("RetriesBadInput", "a_bad_input", "was retried"),
    ("TrustsItsInput", "a_bad_input", "raise PermanentError"),
    ("TrustsItsInput", "odd_payloads", "given null"),
    ("HangsOnNull", "odd_payloads", "the task to finish null"),
    ("GivesUpInAnOutage", "an_outage_is_transient", "ended during the outage"),
    ("NeverReconnects", "an_outage_is_transient", "the task to finish the events"),
    ("CannotWaitToStart", "starts_during_an_outage", "must raise TransientError"),
    ("AnswersEarly", "order_holds", "out of order"),
    ("SharesState", "concurrent_events", "lost or mixed up"),
    ("Sleeps", "not_blocked", "sleep at"),
    ("UsesABlockingSocket", "not_blocked", "sendall at"),
    ("Computes", "not_blocked", "each event holds up the event loop"),
    ("LeavesATask", "stop_in_mid_flight", "tasks still run"),
    ("CannotCloseWhileBusy", "runs_out_of_time", "`close` failed"),
    ("ClosesWhatItNeverOpened", "close_is_safe", "no attribute 'connection'"),
    ("Undescribed", "describes_every_field", "size has no description"),
    ("MovesItsCursorEarly", "outlives_a_restart", "waiting for await self.until(lambda: 2 in"),
    ("MovesItsCursorEarly", "a_flow_restart", "all 50 messages to come again"),
    ("CountsNoBytes", "large_messages", "went on past max_bytes"),
    ("ForgetsItsAcks", "one_dead_letter", "29 messages to be stored"),
    ("AcksFailures", "during_a_sink_outage", "delivered more often than max_deliver"),
    ("AcksFailures", "a_message_that_times_out", "to time out and come again"),
]


def case_of(task, part):
    [case] = [name for name in CASES if part in name]
    return f"Test{task}::{case}"


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = save_in(tmp_path_factory.mktemp("plugin"))
    shutil.copy(Path(__file__).with_name("broken_tasks.py"), folder / "test_broken.py")
    cases = ["TestSound", *(case_of(task, part) for task, part, _ in FAULTS)]
    return pytest_in(folder, *(f"test_broken.py::{case}" for case in cases))


def test_the_processor_without_a_fault_passes_every_case(outcomes):
    assert [outcomes[f"TestSound::{case}"] for case in PROCESSOR_CASES] == [None] * len(PROCESSOR_CASES)


@pytest.mark.parametrize(("task", "part", "complaint"), FAULTS, ids=[f"{task}-{part}" for task, part, _ in FAULTS])
def test_a_fault_is_caught(outcomes, task, part, complaint):
    outcome = outcomes[case_of(task, part)] or "it passed"
    assert outcome.startswith("failure") and complaint in outcome
