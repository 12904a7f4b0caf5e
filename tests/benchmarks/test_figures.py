"""What the benchmarks take for a right output, and what they report."""

import orjson
import pytest

from benchmarks import order, reports
from benchmarks.measuring import OURS, TUNED, Report
from benchmarks.scenarios.brokers import latency


def result(number):
    return orjson.dumps(order.transform(orjson.loads(order.order(number, "paid"))))


def test_the_transform_drops_one_order_in_ten_and_all_have_one_size():
    numbers = [*range(1000), *range(10**6, 10**6 + 1000)]

    assert {len(order.order(number)) for number in numbers} == {256}
    assert [order.transform(orjson.loads(order.order(number))) for number in numbers].count(None) == 200


@pytest.mark.parametrize("numbers", [[0, 1, 2, 3, 4, 5, 6], [0, 1, 2, 3, 4], [0, 1, 2, 3, 4, 4], [0, 1, 2, 3, 4, 5]])
def test_a_result_for_a_cancelled_order_a_loss_and_a_duplicate_are_wrong(numbers):
    assert order.check(map(result, [6, 0, 1, 2, 3, 4]), 7) == [6, 0, 1, 2, 3, 4]
    with pytest.raises(AssertionError, match="7 orders should give 6 results"):
        order.check(map(result, numbers), 7)


def test_a_table_has_both_ratios_for_each_peer_and_tells_a_delay_from_a_growing_backlog():
    delayed, slow = [(at, at + 500) for at in range(3000)], [(at, 2 * at) for at in range(3000)]
    rows = {
        OURS: {"per_cpu_second": 100, **latency(delayed)},
        TUNED: {"per_cpu_second": 300, **latency(delayed)},
        "Peer": {"per_cpu_second": 200, **latency(slow)},
    }

    assert reports.table(Report("Title", rows), 1000).splitlines()[2:] == [
        "|  | Events per CPU second | p99 at 1,000 a second, ms | Flowgen's ratio | Ratio when tuned |",
        "| --- | --: | --: | --: | --: |",
        "| Flowgen | 100 | 500.0 |  |  |",
        "| Flowgen, tuned | 300 | 500.0 |  |  |",
        "| Peer | 200 | cannot keep up (500 a second) | 0.50× | 1.50× |",
    ]
