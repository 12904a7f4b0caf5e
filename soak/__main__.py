"""`make soak`: sends messages through a flow while workers, brokers and the sink fail, and counts what arrives."""

import argparse
import random
import shutil
import signal
import sys
import tempfile
import traceback
from pathlib import Path

import uvloop

from soak.faults import ROUND_SECONDS
from soak.jetstream import JetStream
from soak.kafka import Kafka
from soak.postgres import soak_mirror
from soak.run import soak

BROKERS = {"jetstream": JetStream, "kafka": Kafka}
RUNS = [*BROKERS, "postgres"]


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def report_of(name, folder, messages, rounds, seed):
    if name == "postgres":
        return uvloop.run(soak_mirror(folder, messages, rounds * ROUND_SECONDS, rounds, seed))
    with BROKERS[name].cluster_type(folder) as cluster:
        return uvloop.run(soak(BROKERS[name](cluster), folder, messages, rounds, seed))


def passes(name, options):
    folder = Path(tempfile.mkdtemp(prefix=f"flowgen-soak-{name}-"))
    print(f"Soaking {name} with seed {options.seed} in {folder}", file=sys.stderr)
    passed = False
    try:
        report = report_of(name, folder, options.messages, options.rounds, options.seed)
        print(report.markdown(), flush=True)
        passed = not report.failures()
    except Exception:
        traceback.print_exc()
    finally:
        if passed:
            shutil.rmtree(folder)
        else:
            print(f"The run failed. Its logs and the brokers' data are in {folder}", file=sys.stderr)
    return passed


def main():
    parser = argparse.ArgumentParser(prog="python -m soak", description=__doc__)
    parser.add_argument("runs", nargs="*", help=f"of {', '.join(RUNS)}; by default all")
    parser.add_argument(
        "--messages", type=positive, default=1_000_000, help="for each broker, and changes for postgres"
    )
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="decides the faults and their times")
    parser.add_argument("--rounds", type=positive, default=6, help=f"each takes {ROUND_SECONDS} s and has every fault")
    options = parser.parse_args()
    if unknown := set(options.runs) - set(RUNS):
        parser.error(f"there is no run {', '.join(unknown)}")
    # The servers have sessions of their own, so they end only if this process unwinds.
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell has its background jobs ignore it
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        results = [passes(name, options) for name in options.runs or RUNS]
    except KeyboardInterrupt:
        return 130
    return 0 if all(results) else 1


sys.exit(main())
