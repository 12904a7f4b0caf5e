from tests.recipes.deploying import problems_after_editing
from tests.support.pages import follow
from tests.support.servers import free_port

PAGE = "docs/recipes/api-to-parquet.md"


def test_a_second_run_fetches_only_what_is_new_until_the_watermark_is_moved(tmp_path):
    port = str(free_port())

    output = follow(PAGE, tmp_path, replace={"8080": port}, env={"API_URL": f"http://localhost:{port}"})

    assert output.count("API: sent") == 5
    assert problems_after_editing(tmp_path / "checkout/orders/deploy/flow.yaml", PAGE) == []
