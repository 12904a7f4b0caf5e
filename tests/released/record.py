"""Records what a release accepts, answers and stores, by running its code against real servers.

    .venv/bin/python -m tests.released.record CHECKOUT NAME

CHECKOUT holds the release, with its Rhai binding built. The recording goes to recorded/NAME, where the tests find it.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import uvloop

from tests.released.releases import Release
from tests.released.scenarios import interfaces, letters, messages, redelivery, serving, state
from tests.support.servers import run

SCENARIOS = (interfaces, serving, state, messages, redelivery, letters)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=lambda text: Path(text).resolve())
    parser.add_argument("release", metavar="name", type=Release)
    given = parser.parse_args()
    if given.release.folder.exists():
        parser.error(f"{given.release.folder} exists; delete it to record that release again")

    # The scenarios run Flowgen only in child processes, so this decides whose code they record.
    os.environ["PYTHONPATH"] = os.pathsep.join(str(given.checkout / part) for part in ("worker", "operator"))
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    found = run(sys.executable, "-c", "import flowgen._rhai as binding; print(binding.__file__)").strip()
    if not Path(found).is_relative_to(given.checkout):
        parser.error(f"Python finds {found}, which is not in the checkout")

    given.release.folder.mkdir(parents=True)
    for scenario in SCENARIOS:
        print(f"Recording {scenario.__name__}")
        with tempfile.TemporaryDirectory() as folder:
            uvloop.run(scenario.record(given.release, given.checkout, Path(folder)))


if __name__ == "__main__":
    main()
