"""`make bench`: runs the scenarios of docs/production/performance.md, and prints their tables."""

import argparse
import shlex
import sys
import tempfile
from pathlib import Path

from benchmarks import reports
from benchmarks.ack_check import AcksEarly
from benchmarks.measuring import OURS, Contender
from benchmarks.scenarios import brokers, calls, files, http, ordering, postgres, postgres_cdc, python, sql, workers

SCENARIOS = {
    scenario.__name__: scenario
    for scenario in (
        brokers.jetstream,
        brokers.kafka,
        http.http,
        files.csv,
        files.memory,
        sql.sql,
        sql.sql_memory,
        sql.sql_call,
        postgres.postgres_write,
        postgres.postgres_read,
        postgres.postgres_memory,
        postgres_cdc.postgres_cdc,
        postgres_cdc.postgres_cdc_memory,
        calls.script,
        calls.hop,
        python.python,
        python.python_cores,
        ordering.keys,
        workers.start,
        workers.idle,
        workers.growth,
        workers.cores,
    )
}
TAKE_PEERS = ("jetstream", "kafka", "http")


class Options(argparse.Namespace):
    def scaled(self, count):
        return int(count * self.scale)

    def chosen(self, contenders):
        """Each text given with --only picks the contenders that have it in their name."""
        words = [word.lower() for word in self.only]
        picked = [one for one in contenders if not words or any(word in one.name.lower() for word in words)]
        # The first contender is Flowgen with default settings.
        builds = self.flowgen if self.scenario in TAKE_PEERS else []
        others = [Contender(one.name, [*one.command, *contenders[0].command[1:]]) for one in builds]
        if not (chosen := picked + others + self.peer):
            sys.exit(f"--only matches none of: {'; '.join(one.name for one in contenders)}")
        return chosen


def peer(text):
    name, _, command = text.partition("=")
    if not name or not command.strip():
        raise argparse.ArgumentTypeError("write NAME=COMMAND")
    return Contender(name, shlex.split(command))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("scenarios", nargs="*", help=f"of {', '.join(SCENARIOS)}; by default all")
    parser.add_argument("--runs", type=int, default=3, help="turns for each contender")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of events in a comparison")
    parser.add_argument("--rate", type=int, default=1000, help="events a second under which p99 is measured")
    parser.add_argument(
        "--flowgen",
        type=peer,
        action="append",
        default=[],
        metavar="NAME=COMMAND",
        help=f"in {', '.join(TAKE_PEERS)}, also run the default flow with another build's `flowgen` command",
    )
    parser.add_argument("--peer", type=peer, action="append", default=[], metavar="NAME=COMMAND")
    parser.add_argument(
        "--only",
        action="append",
        default=[],
        metavar="TEXT",
        help="run only the built-in contenders with this text in their name; may be repeated",
    )
    parser.add_argument("--alone", action="append_const", dest="only", const=OURS, help=f"the same as --only {OURS}")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also write an SVG chart")
    options = parser.parse_args(namespace=Options())
    if unknown := set(options.scenarios) - SCENARIOS.keys():
        parser.error(f"there is no scenario {', '.join(unknown)}")
    if options.peer and (len(options.scenarios) != 1 or options.scenarios[0] not in TAKE_PEERS):
        parser.error(f"with --peer, name one scenario of {', '.join(TAKE_PEERS)}")
    if options.rate < 100:
        parser.error("--rate must be at least 100, to give enough events for a p99")
    results = []
    for name in options.scenarios or SCENARIOS:
        options.scenario = name
        with tempfile.TemporaryDirectory(prefix="flowgen-bench-") as folder:
            results.append(SCENARIOS[name](Path(folder), options))
        print(reports.table(results[-1], options.rate), flush=True)
    if options.chart:
        options.chart.write_text(reports.chart(results))


try:
    main()
except AcksEarly as error:
    sys.exit(str(error))
