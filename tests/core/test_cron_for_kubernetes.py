import re

import pytest

from flowgen.tasks.core.cron import Cron


@pytest.mark.parametrize(
    ("written", "five_fields"),
    [
        ("*/15 9-17 * jul mon-wed", "*/15 9-17 * JUL MON-WED"),
        ("@weekly", "0 0 * * 0"),
        ("0 30 6 ? * * *", "30 6 * * *"),
        ("0 0 * * 5-7", "0 0 * * 0,5,6"),
        ("0 0 * * 1/2", "0 0 * * 0,1,3,5"),
        ("0 0 */2 * *", "0 0 */2 * *"),
        ("0 0 1 * 1", "0 0 1 * 1"),
        ("0 0 1-31 * 1", "0 0 * * *"),
        ("0 0 */1 * 1", "0 0 * * 1"),
        ("0 0 2,*/15 * 1", "0 0 1,2,16,31 * 1"),
    ],
)
def test_a_cron_job_gets_the_same_times_in_five_fields(written, five_fields):
    assert Cron(written).for_kubernetes() == five_fields
    moment = 1_800_000_000
    for _ in range(50):
        moment, theirs = Cron(written).next_after(moment), Cron(five_fields).next_after(moment)
        assert moment == theirs


@pytest.mark.parametrize(
    ("written", "what"),
    [
        ("30 0 0 * * *", "seconds"),
        ("0 0 0 1 1 * 2040", "a year"),
        ("0 0 L * *", "L, W or #"),
        ("0 0 15W * *", "L, W or #"),
        ("0 0 * * 1#2", "L, W or #"),
        ("0 0 */2 * 1", "both a day of the month and a day of the week"),
    ],
)
def test_what_five_fields_cannot_express_is_named(written, what):
    with pytest.raises(ValueError, match=re.escape(what)):
        Cron(written).for_kubernetes()
