from tests.released.releases import lost
from tests.released.scenarios import serving


async def test_its_routes_answer_and_its_metrics_are_there(release, tmp_path):
    recording = release.read("serving.json")
    today = await serving.observe(recording["flow"], recording["requests"], tmp_path)
    assert lost(recording["routes"], today["routes"]) == []
    assert lost(recording["metrics"], today["metrics"]) == []
