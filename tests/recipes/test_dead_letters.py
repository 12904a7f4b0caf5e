import os

from tests.support.flows import flowgen
from tests.support.pages import follow
from tests.support.servers import Debian, free_port, require


def test_the_page_turns_a_bad_order_into_a_letter_and_replays_it(tmp_path):
    port, programs = free_port(), require("nats-server", Debian("nats-server")).parent
    env = {"NATS_URL": f"nats://127.0.0.1:{port}", "PATH": f"{os.environ['PATH']}:{programs}"}

    follow("docs/recipes/dead-letters.md", tmp_path, without=("kubectl",), replace={"-p 4222": f"-p {port}"}, env=env)

    shop = tmp_path / "checkout/shop"
    assert sorted(file.name for file in (shop / "totals").iterdir()) == ["A-1.json", "A-2.json", "A-3.json"]
    assert flowgen("test", cwd=shop).returncode == 0
    assert "parse_int" in flowgen("manifest", "orders.yaml", cwd=shop).stdout
