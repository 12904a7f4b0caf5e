import pytest
import yaml

from flowgen.cli.lint import lint
from flowgen.cli.manifest import manifest
from flowgen.flows.resource import API_VERSION
from flowgen_operator.checks import check_spec

TICK = {"generate": {"name": "tick", "interval": "1m"}}


def write(path):
    return {"object_store": {"name": "save", "operation": "write", "format": "json", "path": path}}


def inbox(path="s3://bucket/in", **fields):
    return {"object_store_inbox": {"name": "inbox", "path": path, **fields}}


def mounted(read_only=False, **kind):
    mount = {"name": "data", "mountPath": "/data", "readOnly": read_only}
    return {"volumes": [{"name": "data", **kind}], "volumeMounts": [mount]}


CLAIM = {"persistentVolumeClaim": {"claimName": "data"}}
LAKE = {"env": [{"name": "LAKE", "value": "./lake"}]}


@pytest.mark.parametrize(
    ("flow", "worker", "place"),
    [
        ({"tasks": [TICK, write("./lake/{{event.id}}")]}, {}, "tasks[1].object_store.path"),
        ({"tasks": [TICK, write("{{env.LAKE}}/orders")]}, LAKE, "tasks[1].object_store.path"),
        ({"tasks": [inbox(quarantine="./bad")]}, {}, "tasks[0].object_store_inbox.quarantine"),
        ({"tasks": [inbox()], "dead_letter": {"tasks": [write("./a")]}}, {}, "dead_letter.tasks[0].object_store.path"),
    ],
)
def test_the_operator_refuses_a_relative_path(flow, worker, place):
    [error] = check_spec({"flow": flow, "worker": worker}, {}).errors
    assert error.startswith(f"spec.flow.{place}")
    assert "is relative" in error


@pytest.mark.parametrize(
    ("path", "worker", "harm"),
    [
        ("file:///tmp/lake", {}, "is deleted with the pod"),
        ("file:///data/lake", mounted(emptyDir={}), "is deleted with the pod"),
        ("file:///data/lake", mounted(read_only=True, **CLAIM), "read-only volume"),
        ("file:///database", mounted(**CLAIM), "none of the Flow's volumes"),
        ("file:///data/{{event.id}}", mounted(**CLAIM), None),
        ("file:///{{env.FOLDER}}/lake", mounted(**CLAIM), None),
        ("{{env.UNSEEN}}/lake", LAKE, None),
        ("s3://bucket/lake", {}, None),
    ],
)
def test_writing_to_a_disk_that_keeps_nothing_is_warned_of(path, worker, harm):
    verdict = check_spec({"flow": {"tasks": [TICK, write(path)]}, "worker": worker}, {})
    assert verdict.errors == []
    assert [harm in warning for warning in verdict.warnings] == ([True] if harm else [])


def test_a_relative_path_is_refused_only_on_its_way_to_a_cluster(tmp_path, capsys):
    flow = {"flow": {"tasks": [TICK, write("./lake")]}}
    (file := tmp_path / "f.yaml").write_text(yaml.safe_dump(flow))
    assert lint([file], None, None) == 0
    capsys.readouterr()

    assert manifest(file, None) == 1
    printed = capsys.readouterr()
    assert (printed.out, "is relative" in printed.err) == ("", True)

    file.write_text(
        yaml.safe_dump({"apiVersion": API_VERSION, "kind": "Flow", "metadata": {"name": "f"}, "spec": flow})
    )
    assert lint([file], None, None) == 1
    assert "is relative" in capsys.readouterr().out
