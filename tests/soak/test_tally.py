"""The soak's verdict: it must notice every order that did not arrive."""

from collections import Counter

import orjson
import pytest

from benchmarks import order
from soak.report import Report
from soak.tally import Output


def result(number):
    return order.transform(orjson.loads(order.order(number, "paid")))


def tally(confirmed, arrivals):
    output = Output()
    for number, at in arrivals:
        output.add(result(number), at)
    return output.tally(confirmed)


def report(problems=(), **outputs):
    return Report("Broker", 1, 10, 3, Counter({"Worker kills": 2}), outputs, 80, list(problems))


def test_duplicates_and_unconfirmed_orders_do_not_make_up_for_a_loss():
    counted = tally({0: 0, 1: 0, 2: 0}, [(0, 1), (0, 2), (2, 3), (7, 4)])

    assert (counted.lost, counted.duplicated, counted.wrong) == ([1], 1, 0)


@pytest.mark.parametrize("wrong", [{**result(0), "total": 0}, {"id": "0"}, None])
def test_a_wrong_result_is_no_arrival(wrong):
    output = Output()
    output.add(wrong, 1)

    counted = output.tally({0: 0})

    assert (counted.lost, counted.wrong) == ([0], 1)
    assert "The sink has 1 wrong results." in report(sink=counted).failures()


@pytest.mark.parametrize(
    ("confirmed", "arrivals", "stall", "delay"),
    [
        pytest.param({0: 0, 1: 100}, [(0, 1), (1, 102)], 2, 2, id="nothing is due"),
        pytest.param({0: 0, 1: 0}, [(0, 1), (0, 5), (1, 10)], 9, 10, id="only a duplicate arrives"),
        pytest.param({0: 0, 1: 8}, [(1, 9), (0, 12)], 9, 12, id="an order is overtaken"),
        pytest.param({0: 0}, [(0, 30), (0, 3)], 3, 3, id="the later copy is read first"),
    ],
)
def test_a_stall_lasts_while_orders_are_due_and_no_new_one_arrives(confirmed, arrivals, stall, delay):
    counted = tally(confirmed, arrivals)

    assert (counted.longest_stall, counted.longest_delay) == (stall, delay)


def test_a_loss_in_one_output_or_another_problem_fails_the_run_and_a_duplicate_does_not():
    complete, lacking = tally({0: 0}, [(0, 1), (0, 2)]), tally({0: 0}, [])

    assert report(stream=complete, sink=complete).failures() == []
    assert report(["It did not drain."], stream=complete).failures() == ["It did not drain."]
    assert report(stream=complete, sink=lacking).failures() == ["The sink lacks 1 messages, starting with [0]."]
    assert "| Lost (stream / sink) | 0 / 1 |" in report(stream=complete, sink=lacking).markdown()
