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
from soak.run import soak

BROKERS = {"jetstream": JetStream, "kafka": Kafka}


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def passes(name, options):
    folder = Path(tempfile.mkdtemp(prefix=f"flowgen-soak-{name}-"))
    print(f"Soaking {name} with seed {options.seed} in {folder}", file=sys.stderr)
    passed = False
    try:
        with BROKERS[name].cluster_type(folder) as cluster:
            report = uvloop.run(soak(BROKERS[name](cluster), folder, options.messages, options.rounds, options.seed))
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
    parser.add_argument("brokers", nargs="*", help=f"of {', '.join(BROKERS)}; by default both")
    parser.add_argument("--messages", type=positive, default=1_000_000, help="for each broker")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="decides the faults and their times")
    parser.add_argument("--rounds", type=positive, default=6, help=f"each takes {ROUND_SECONDS} s and has every fault")
    options = parser.parse_args()
    if unknown := set(options.brokers) - BROKERS.keys():
        parser.error(f"there is no broker {', '.join(unknown)}")
    # The servers have sessions of their own, so they end only if this process unwinds.
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell has its background jobs ignore it
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        results = [passes(name, options) for name in options.brokers or BROKERS]
    except KeyboardInterrupt:
        return 130
    return 0 if all(results) else 1


sys.exit(main())
