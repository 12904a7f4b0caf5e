import contextlib
import json
import os
import pty
import re
import signal
import subprocess
import termios

import pytest
import yaml

from flowgen.observability.figures import figures_of
from tests.dead_letters.test_replay import letter
from tests.support.flows import FLOWGEN, eventually, flowgen, running

ERASE = "\r\x1b[K"
SHOW = {"log": {"name": "show"}}


class Terminal:
    """`flowgen` on a real pseudo-terminal."""

    def __init__(self, folder, *arguments, columns=120, **env):
        self._near, far = pty.openpty()
        termios.tcsetwinsize(far, (24, columns))
        env = {**os.environ, "TERM": "xterm", "NO_COLOR": "1", "LOG_FORMAT": "compact", **env}
        self.process = subprocess.Popen([*FLOWGEN, *arguments], cwd=folder, env=env, stdout=far, stderr=far)
        os.close(far)
        self.text = ""

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.wait()
        os.close(self._near)
        print(self.text)

    def until(self, pattern):
        while not re.search(pattern, self.text):
            self.text += os.read(self._near, 2**16).decode()

    def finish(self):
        with contextlib.suppress(OSError):  # how Linux says that the other end has closed
            while more := os.read(self._near, 2**16):
                self.text += more.decode()
        return self.process.wait()

    def screen(self):
        return [line.rpartition(ERASE)[2] for line in self.text.split("\r\n")]

    def progress_lines(self):
        return [part for line in self.text.split("\r\n") for part in line.split(ERASE)[:-1] if part]


def save(folder, *tasks, **settings):
    (folder / "f.yaml").write_text(yaml.safe_dump({"flow": {"tasks": list(tasks), **settings}}))


def save_file_copy(folder, rows, **write):
    (folder / "in.csv").write_text("n,text\n" + f"1,{'x' * 200}\n" * rows)
    save(
        folder,
        {"generate": {"name": "start", "count": 1}},
        {"object_store": {"name": "read", "operation": "read", "path": "./in.csv", "batch_size": 1000}},
        {"object_store": {"name": "write", "operation": "write", "path": "./out", "format": "parquet", **write}},
    )


def test_lint_uses_no_colour_when_it_is_asked_not_to(tmp_path):
    save(tmp_path, SHOW, {"unknown": {}})
    with Terminal(tmp_path, "lint") as terminal:
        assert terminal.finish() == 1
    assert "error" in terminal.text and "\x1b" not in terminal.text


def test_a_count_shows_its_share_between_whole_log_lines_and_ctrl_c_gives_the_summary(tmp_path):
    save(tmp_path, {"generate": {"name": "tick", "count": 1000, "interval": "50ms", "payload": 1}}, SHOW)
    with Terminal(tmp_path, "run", columns=50) as terminal:
        terminal.until(r"\d+% of 1,000 runs \| \d+.* left[\s\S]*Event")
        terminal.process.send_signal(signal.SIGINT)
        assert terminal.finish() == 0
    assert max(map(len, terminal.progress_lines())) < 50
    *logs, blank, title, source, sink, last = terminal.screen()
    assert all(re.fullmatch(r"\d\d:\d\d:\d\d INFO [^%]*|1", line) for line in logs)
    count = logs.count("1")
    assert (blank, last, title.partition(", after")[0]) == ("", "", "Summary of f")
    assert source == f"  tick  read {count} messages, {count} delivered, 0 failed"
    assert sink == f"  show  delivered {count} events"


def test_a_large_file_shows_its_share_and_the_summary_counts_rows(tmp_path):
    save_file_copy(tmp_path, 150_000, rate_limit="70/s")
    with Terminal(tmp_path, "run") as terminal:
        assert terminal.finish() == 0
    assert any(re.match(r"[1-9]\d% of 30.5 MB \|.* rows read", line) for line in terminal.progress_lines())
    assert terminal.screen()[-4:-1] == [
        "  start  read 1 message, 1 delivered, 0 failed",
        "  read   handled 1 event, emitted 150 events (150,000 rows)",
        "  write  delivered 150 events (150,000 rows)",
    ]


def test_off_a_terminal_the_closing_record_has_the_figures_and_no_display_is_imported(tmp_path):
    save_file_copy(tmp_path, 2500)
    said = flowgen("run", cwd=tmp_path, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "flowgen.runtime.worker" in said
    assert "flowgen.cli.terminal" not in said
    assert "dotenv" not in said
    *_, last = (json.loads(line) for line in said.splitlines() if not line.startswith("import time:"))
    assert last["summary"] == {
        "start": {"read": 1, "delivered": 1},
        "read": {"handled": 1, "emitted": 3, "rows_emitted": 2500},
        "write": {"delivered": 3, "rows": 2500},
    }


def test_a_failed_event_that_is_only_logged_is_not_called_delivered(tmp_path):
    save(tmp_path, {"generate": {"name": "tick", "count": 1}}, {"script": {"name": "fail", "code": "throw 1"}}, SHOW)
    with Terminal(tmp_path, "run") as terminal:
        assert terminal.finish() == 1
    assert terminal.screen()[-4:-1] == [
        "  tick  read 1 message, 0 delivered, 1 failed, 1 given up",
        "  fail  handled 0 events, 1 failed",
        "  show  delivered 0 events",
    ]


@pytest.mark.long
async def test_a_dead_letter_is_not_called_delivered_and_rows_are_counted_through_a_buffer(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/good.csv").write_text("n\n1\n2\n3\n")
    (tmp_path / "in/refused.csv").write_text("n\n0\n")
    (tmp_path / "in/unreadable.parquet").write_text("no")
    for file in (tmp_path / "in").iterdir():
        os.utime(file, (1e9, 1e9))
    write = {"operation": "write", "path": f"file://{tmp_path}/out"}
    tasks = [
        {"object_store_inbox": {"name": "inbox", "path": f"file://{tmp_path}/in/*", "interval": "1s"}},
        {"script": {"name": "check", "code": "if event.data[0].n == 0 { throw 1 } event"}},
        {"buffer": {"name": "gather", "size": 10, "timeout": "20ms"}},
        {"object_store": {"name": "write", "format": "parquet", **write}},
    ]
    letters = {"after": 1, "tasks": [{"object_store": {"name": "keep", "format": "json", **write}}]}
    async with running({"tasks": tasks, "dead_letter": letters}) as flow:
        await eventually(lambda: flow.stats("inbox").acked == 3 and flow.stats("inbox").dead_lettered == 2)
        figures = figures_of(flow.runner.steps)
    assert (figures["inbox"]["delivered"], figures["inbox"]["dead_letters"]) == (1, 2)
    assert (figures["write"], figures["keep"]) == ({"delivered": 1, "rows": 3}, {"delivered": 1})


@pytest.mark.long
def test_a_second_ctrl_c_still_gives_the_summary(tmp_path):
    hang = {"python": {"name": "hang", "code": "import time\ndef process(event, ctx): time.sleep(100)"}}
    save(tmp_path, {"generate": {"name": "tick", "count": 1}}, hang)
    with Terminal(tmp_path, "run") as terminal:
        terminal.until("1 event read")
        terminal.process.send_signal(signal.SIGINT)
        terminal.until("Stopping")
        terminal.process.send_signal(signal.SIGINT)
        assert terminal.finish() == 130
    assert terminal.screen()[-3:] == ["  tick  read 1 message, 0 delivered, 0 failed", "  hang  delivered 0 events", ""]


@pytest.mark.long
def test_a_flow_that_cannot_start_is_named_in_the_summary(tmp_path):
    save(tmp_path, {"http_endpoint": {"name": "door", "endpoint": "/", "credentials_path": "missing.json"}}, SHOW)
    with Terminal(tmp_path, "run", APP_HTTP_SERVER__PORT="0") as terminal:
        assert terminal.finish() == 1
    assert re.match("f did not start: .*missing.json", terminal.screen()[-2])


@pytest.mark.long
def test_json_logs_stay_pure_on_a_terminal(tmp_path):
    save(tmp_path, {"generate": {"name": "tick", "count": 20, "interval": "50ms"}}, SHOW)
    with Terminal(tmp_path, "run", LOG_FORMAT="json") as terminal:
        assert terminal.finish() == 0
    *_, last = map(json.loads, terminal.text.splitlines())
    assert last["summary"]["show"] == {"delivered": 20}


@pytest.mark.long
def test_replay_shows_its_counts(tmp_path):
    slow = {"script": {"name": "slow", "code": "event", "rate_limit": "20/s"}}
    save(tmp_path, {"generate": {"name": "tick", "count": 1}}, slow)
    (tmp_path / "letters.jsonl").write_text(f"{letter(1, flow='f', source='tick')}\n" * 50)
    with Terminal(tmp_path, "replay", "f.yaml", "letters.jsonl") as terminal:
        assert terminal.finish() == 0
    assert any(re.match(r"\d+ delivered \| 0 failed \| ", line) for line in terminal.progress_lines())
    assert terminal.screen()[-2:] == ["50 delivered, 0 failed.", ""]


@pytest.mark.long
def test_the_counts_do_not_fall_when_one_of_several_flows_finishes(tmp_path):
    save(tmp_path, {"generate": {"name": "tick", "count": 40, "interval": "20ms"}}, SHOW)
    (tmp_path / "f.yaml").rename(tmp_path / "quick.yaml")
    save(tmp_path, {"generate": {"name": "tick", "count": 10, "interval": "250ms"}}, SHOW)
    with Terminal(tmp_path, "run") as terminal:
        assert terminal.finish() == 0
    counts = [int(count) for count in re.findall(r"(\d+) events read", terminal.text)]
    assert counts == sorted(counts)
    assert counts[-1] > 40
