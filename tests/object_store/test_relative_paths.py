import pytest

from tests.support.flows import Failed, eventually, running, through


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    folder = tmp_path / "Drive [work] *"
    (folder / "in").mkdir(parents=True)
    (folder / "in/a.json").write_text("[1]")
    (folder / "secret.json").write_text("[2]")
    monkeypatch.chdir(folder)
    return folder


def task(operation, path, **fields):
    return {"object_store": {"operation": operation, "path": path, **fields}}


async def test_a_relative_path_starts_in_the_working_directory(here):
    write = task("write", "./out/{{event.data.0}}", format="json", file_name="b")
    async with through(task("read", "./in/*.json"), write) as send:
        (event,) = await send()
    assert event.data["url"] == f"file://{here}/out/1/b.json"
    assert (here / "out/1/b.json").read_text() == "[1]"


async def test_an_inbox_moves_files_between_relative_folders(here):
    (here / "in/bad.json").write_text("[")
    folders = {"path": "./in/*.json", "on_success": {"move_to": "./done"}, "quarantine": "./in/bad"}
    inbox = {"name": "inbox", "interval": "30ms", "min_age": "0s", **folders}
    async with running([{"object_store_inbox": inbox}, {"probe": {"name": "sink"}}]) as flow:
        await eventually(lambda: (here / "done/a.json").exists() and (here / "in/bad/bad.json").exists())
        assert flow["sink"].data == [[1]]


@pytest.mark.parametrize(
    ("path", "fields", "text", "cause"),
    [
        ("./in/{{event.data}}", {}, "../secret.json", r"'\.\.' step"),
        ("./{{{event.data}}}", {}, "../secret.json", r"'\.\.' step"),
        ("./in/{{event.data}}", {}, "link.json", "is a link that leads out of"),
        ("./in/{{event.data}}", {}, "*.json", "there is no file"),
        ("{{event.data}}", {}, "./secret.json", "set `within`"),
        ("{{event.data}}/secret.json", {}, ".", "set `within`"),
        ("{{event.data}}", {"within": "./in"}, "./secret.json", "is not within"),
        ("{{event.data}}", {"within": "./in"}, "./in/link.json", "is a link that leads out of"),
    ],
)
async def test_event_text_cannot_leave_a_relative_folder(here, path, fields, text, cause):
    (here / "in/link.json").symlink_to(here / "secret.json")
    async with through(task("read", path, **fields)) as send:
        with pytest.raises(Failed, match=cause):
            await send(text)
