from tests.recipes.deploying import problems_after_editing
from tests.support.pages import follow
from tests.support.servers import free_port

PAGE = "docs/recipes/webhook.md"


def test_only_signed_and_valid_orders_are_routed(tmp_path):
    port = str(free_port())

    output = follow(
        PAGE, tmp_path, without=("kubectl",), replace={"8080": port}, env={"API": f"http://localhost:{port}"}
    )

    assert (output.count("HTTP 200"), output.count(" took order ")) == (3, 3)
    assert problems_after_editing(tmp_path / "checkout/orders/deploy/flow.yaml", PAGE) == []
