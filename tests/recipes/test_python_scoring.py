import asyncio
import json
import os
import sys
from pathlib import Path

import aiohttp
import pytest

from flowgen.cli.init import init
from tests.recipes.deploying import problems_after_editing
from tests.support.flows import example, running
from tests.support.pages import follow

PAGE = "docs/recipes/python-scoring.md"
FRAMES = Path(sys.prefix) / "frames"


def test_payments_are_scored_with_only_what_flowgen_installs(tmp_path):
    sections = ["The flow", "Run it", "When things fail", "Put it on Kubernetes"]

    follow(PAGE, tmp_path, sections=sections, without=("docker",))

    manifest = tmp_path / "checkout/payments/deploy/flow.yaml"
    assert "-4.0" in manifest.read_text(), "the model is shipped"
    assert problems_after_editing(manifest, PAGE) == []


@pytest.mark.long
@pytest.mark.skipif(not FRAMES.is_dir(), reason="`make test` installs NumPy")
def test_the_numpy_version_gives_the_same_scores(tmp_path):
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(FRAMES)]))

    follow(PAGE, tmp_path, sections=["The flow", "Use another library"], without=("pip",), env={"PYTHONPATH": path})

    assert "import numpy" in (tmp_path / "checkout/payments/resources/scoring.py").read_text()


async def test_a_payment_that_breaks_the_model_fails_alone(tmp_path, monkeypatch):
    init(tmp_path, "python-scoring")
    code = tmp_path / "resources/scoring.py"
    code.write_text(
        code.read_text().replace("    logit = model", '    assert "P-2" not in str(payments)\n    logit = model')
    )
    monkeypatch.setenv("LAKE_URL", f"file://{tmp_path}")
    flow = example("python-scoring/score_payments.yaml", batch={"size": 4, "timeout": "10s"})

    async with running(flow, resources=code.parent) as started, aiohttp.ClientSession() as session:
        payments = [{"id": f"P-{n}", "cents": 100, "failed_attempts": n} for n in range(4)]
        answers = await asyncio.gather(*(session.post(started.url("/payments"), json=it) for it in payments))

    assert [answer.status for answer in answers] == [200, 200, 500, 200]
    rows = [json.loads(line) for file in (tmp_path / "scores").iterdir() for line in file.read_text().splitlines()]
    assert sorted(row["id"] for row in rows) == ["P-0", "P-1", "P-3"]
