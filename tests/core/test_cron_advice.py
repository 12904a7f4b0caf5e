import re

import pytest
import yaml
from pydantic import ValidationError

from flowgen.tasks.core.config import GenerateConfig

LONDON = {"cron": "0 9 * * MON", "timezone": "Europe/London"}


@pytest.mark.parametrize(
    ("cron", "meant"),
    [
        ("CRON_TZ=Europe/London 0 9 * * MON", LONDON),
        ('TZ="Europe/London" 0 9 * * MON', LONDON),
        ("0 9 * * MON Europe/London", LONDON),
        ("TZ=UTC @daily", {"cron": "@daily", "timezone": "UTC"}),
        ("@every 1h30m", {"interval": 5400}),
        ("@reboot", {"count": 1, "allow_rerun": True}),
    ],
)
def test_the_advice_for_another_schedulers_expression_works(cron, meant):
    with pytest.raises(ValidationError) as refusal:
        GenerateConfig(name="tick", cron=cron)
    advice = re.search("write (.*)", refusal.value.errors()[0]["msg"])[1]
    config = GenerateConfig(name="tick", **yaml.safe_load(advice.replace(" and ", "\n")))
    assert config.model_dump(include=set(meant)) == meant


def test_names_and_steps_are_not_taken_for_a_zone():
    assert GenerateConfig(name="tick", cron="0 9 * Jan/2 Mon/2").timezone == "UTC"
