import re

import pytest

from tests.support.pages import follow
from tests.support.servers import free_port


def days_fetched(tmp_path, sections=None):
    """For each block of commands that fetches any."""
    port = str(free_port())
    env = {"API_URL": f"http://127.0.0.1:{port}"}
    output = follow("docs/recipes/backfill.md", tmp_path, sections, replace={"8090": port}, env=env)
    blocks = [re.findall(r"API: sent 2026-01-(\d+)", block) for block in output.split("=== the next block")]
    return [[int(day) for day in days] for days in blocks if days]


def test_a_killed_job_resumes_and_a_finished_one_repeats_nothing(tmp_path):
    sections = [None, "Run it, and kill it"]

    killed, resumed = days_fetched(tmp_path, sections)

    assert 1 < resumed[0] <= killed[-1] + 1


@pytest.mark.long
def test_the_whole_page_redoes_only_the_days_asked_for(tmp_path):
    assert days_fetched(tmp_path)[2:] == [[29, 30, 31]]
    assert "kind: Flow" in (tmp_path / "checkout/history/flow.yaml").read_text()
