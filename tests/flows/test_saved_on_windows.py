import json

import pytest

from flowgen.clients.credentials import CredentialsFile
from tests.support.flows import flowgen

FLOW = """flow:
  tasks:
    - generate: {name: once, count: 1}
    - script: {name: greet, code: {resource: greet.rhai}}
    - log: {name: show}
"""


def save(path, text, encoding):
    path.write_bytes(("\ufeff" + text.replace("\n", "\r\n")).encode(encoding))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_flow_and_its_script_run_with_a_byte_order_mark_and_windows_line_ends(tmp_path, encoding):
    save(tmp_path / "flow.yaml", FLOW, encoding)
    save(tmp_path / "greet.rhai", "// Says hello.\n`Grüße,\n世界`\n", encoding)
    result = flowgen("run", tmp_path / "flow.yaml", "--resources", tmp_path)
    assert [line["data"] for line in map(json.loads, result.stderr.splitlines()) if "data" in line] == ["Grüße,\n世界"]


def test_credentials_may_be_utf_16(tmp_path):
    save(tmp_path / "login.json", '{\n"bearer_auth": "clé"}\n', "utf-16-le")
    assert CredentialsFile(tmp_path / "login.json", json.loads).current() == {"bearer_auth": "clé"}
