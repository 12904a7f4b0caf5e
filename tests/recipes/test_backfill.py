import re

from tests.support.pages import follow
from tests.support.servers import free_port


def test_the_page_resumes_a_killed_job_and_redoes_only_the_days_asked_for(tmp_path):
    port = str(free_port())
    env = {"API_URL": f"http://127.0.0.1:{port}"}

    output = follow("docs/recipes/backfill.md", tmp_path, replace={"8090": port}, env=env)

    blocks = [re.findall(r"API: sent 2026-01-(\d+)", block) for block in output.split("=== the next block")]
    killed, resumed, redone = ([int(day) for day in days] for days in blocks if days)
    assert 1 < resumed[0] <= killed[-1] + 1
    assert redone == [29, 30, 31]
    assert "kind: Flow" in (tmp_path / "checkout/history/flow.yaml").read_text()
