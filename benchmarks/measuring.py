"""Runs contenders in processes of their own, in turns, and takes the median of each figure."""

import ctypes
import json
import resource
import statistics
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil
import yaml

from tools.processes import Process, run
from tools.programs import ROOT, TOOLS, locked

OURS, TUNED = "Flowgen", "Flowgen, tuned"
# How long the load lasts under which latency is measured.
PACED_SECONDS = 3


@dataclass
class Contender:
    name: str
    command: list
    # One that is very slow is given only the first part of the input.
    share: float = 1.0


@dataclass
class Report:
    title: str
    rows: dict = field(default_factory=dict)  # by contender or case, the median of each figure


def module(name, *arguments, python=sys.executable):
    return [python, "-m", f"benchmarks.contenders.{name}", *arguments]


def peers_python():
    """The peers have a virtual environment of their own, so that they pin nothing of ours."""
    uv, python = Path(sys.executable).with_name("uv"), TOOLS / "peers/bin/python"
    with locked("peers"):
        if not python.exists():
            run(uv, "venv", "--python", sys.executable, TOOLS / "peers")
        run(uv, "pip", "sync", "--python", python, "--require-hashes", "--compile-bytecode", ROOT / "locks/peers.txt")
    return python


def flowgen(folder, name, tasks, **config):
    """The command that runs these tasks with the metrics listener on."""
    (folder / f"{name}.yaml").write_text(yaml.safe_dump({"flow": {"tasks": tasks}}))
    (folder / f"{name}.config.yaml").write_text(yaml.safe_dump({"health": {"port": 0}, **config}))
    program = Path(sys.executable).with_name("flowgen")
    return [program, "run", folder / f"{name}.yaml", "--config", folder / f"{name}.config.yaml"]


def _cpu_seconds(pid):
    """/proc counts in steps of 10 ms, which is too coarse for a turn of half a second."""
    clock = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise ProcessLookupError(pid)
    return time.clock_gettime(clock.value)


class Running(Process):
    def __init__(self, command, folder, env=None, **options):
        super().__init__(command, folder / "contender.log", env=env, cwd=ROOT, **options)

    def cpu_seconds(self):
        return sum(_cpu_seconds(one.pid) for one in self._family())

    def peak_megabytes(self):
        status = (Path(f"/proc/{one.pid}/status").read_text() for one in self._family())
        return sum(int(text.partition("VmHWM:")[2].split()[0]) for text in status) * 1024 / 1e6

    @contextmanager
    def frozen(self):
        self.freeze()
        try:
            yield
        finally:
            self.thaw()

    @contextmanager
    def timed(self, figures, events):
        """Adds the rates of the block to `figures`. `events()` says afterwards how many it handled."""
        began, cpu = time.perf_counter(), self.cpu_seconds()
        yield
        seconds, cpu = time.perf_counter() - began, self.cpu_seconds() - cpu
        figures.update(per_cpu_second=events() / cpu, per_second=events() / seconds)

    def _family(self):
        leader = psutil.Process(self.pid)
        return [leader, *leader.children(recursive=True)]


def run_to_end(contender, folder):
    """The figures of a whole process, start included, and its output."""
    began, before, peak = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN), 0.0
    with Running(contender.command, folder) as process:
        # Sampled, because the peak that the kernel reports at exit includes this process's own, from before the exec.
        while process.running:
            with suppress(psutil.Error, OSError, IndexError):
                peak = process.peak_megabytes()
            time.sleep(0.02)
        if process.wait():
            raise AssertionError(f"{contender.name} failed:\n{process.output()[-2000:]}")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return {"wall_s": time.perf_counter() - began, "cpu_s": cpu, "peak_mb": peak}, process.output()


def self_timed(contender):
    """For contenders that time their own loop, and print their figures as JSON."""
    return json.loads(run(*contender.command, cwd=ROOT))


def compare(title, contenders, measure, runs):
    samples = {contender.name: [] for contender in contenders}
    for turn in range(runs):
        for contender in contenders:
            samples[contender.name].append(figures := measure(contender))
            shown = {key: round(value, 2) for key, value in figures.items()}
            print(f"{title}, run {turn + 1}, {contender.name}: {shown}", file=sys.stderr)
    medians = {
        name: {key: statistics.median(sample[key] for sample in taken) for key in taken[0]}
        for name, taken in samples.items()
    }
    return Report(title, medians)


def p99(values):
    return statistics.quantiles(values, n=100)[98]
