import pytest

from soak.postgres import soak_mirror


@pytest.mark.timeout(300)
async def test_a_mirror_equals_its_source_after_kills_and_restarts_during_and_after_the_copy(tmp_path):
    report = await soak_mirror(tmp_path, changes=30_000, seconds=16, rounds=1, seed=1)
    assert report.failures() == []
    assert report.truncates and report.rows > 8000
