"""The `flowgen-operator` command."""

import importlib.util
import sys

import structlog
import uvloop

from flowgen.errors import FlowgenError, how_to_install
from flowgen.runtime.logs import set_up_logs
from flowgen_operator.options import parse_options


def main() -> None:
    if missing := [name for name in ("kopf", "kubernetes") if importlib.util.find_spec(name) is None]:
        advice = how_to_install("operator")
        sys.exit(f"error: the operator needs the 'operator' extra ({missing[0]} is missing). {advice}")
    options = parse_options()
    set_up_logs()
    from flowgen_operator.running import run

    try:
        uvloop.run(run(options))
    except FlowgenError as error:
        structlog.get_logger().error("The operator cannot go on", cause=str(error))
        sys.exit(1)
