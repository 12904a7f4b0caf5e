"""The operator's settings. Each flag can also be set by a variable: --worker-image by FLOWGEN_WORKER_IMAGE."""

import argparse
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import yaml
from pydantic import ValidationError

from flowgen.durations import parse_duration
from flowgen.flows.app_config import AppConfig
from flowgen.flows.resource import WorkerSettings
from flowgen.flows.validation import validate
from flowgen_operator.defaults import Defaults
from flowgen_operator.names import Body
from flowgen_operator.nats_accounts import with_login_of


@dataclass(frozen=True)
class Options:
    worker_defaults: Body
    app_defaults: Body
    namespaces: list[str]
    nats_accounts: list[str]
    lease_namespace: str
    lease_seconds: int
    resync: float
    check_timeout: float
    check_memory: int
    health_host: str
    health_port: int
    rollout_max_concurrent: int

    def defaults_for(self, namespace: str) -> Defaults:
        """The one place that says which defaults are the present ones for a namespace's Flows."""
        defaults = Defaults(worker=self.worker_defaults, app=self.app_defaults)
        return with_login_of(namespace, defaults) if namespace in self.nats_accounts else defaults


def parse_options(arguments: Sequence[str] | None = None) -> Options:
    parser = argparse.ArgumentParser(prog="flowgen-operator", description="Runs Flow resources.", epilog=__doc__)

    def add(name: str, default: str, explanation: str, parse: Any = str) -> None:
        value = os.environ.get(f"FLOWGEN_{name.upper().replace('-', '_')}", default)
        shown = f" (default: {default})" if default else ""
        parser.add_argument(f"--{name}", default=value, type=parse, help=explanation + shown)

    add("worker-image", "", "the image of worker pods, unless a Flow names its own")
    add("worker-defaults", "", "defaults for each Flow's spec.worker, as YAML or JSON", _worker)
    add("app-defaults", "", "defaults for each Flow's spec.config, as YAML or JSON", _app)
    add("rollout-max-concurrent", "0", "how many Flows take a new image or new defaults at a time; 0 for all", _count)
    add("namespaces", "", "the namespaces to watch, separated by commas, instead of all", _namespaces)
    add("nats-accounts", "", "the namespaces that log in with the Secret flowgen-nats-<namespace>", _namespaces)
    add("lease-namespace", "flowgen-system", "where the operator keeps its Lease")
    add("lease-duration", "15s", "how long a standby waits for a silent leader", _duration)
    add("resync", "60s", "how often every Flow is reconciled, changed or not", _duration)
    add("check-timeout", "30s", "the longest that checking one Flow may take", _duration)
    add("check-memory", "768", "the most memory for checking one Flow, in MiB", int)
    add("health-host", "127.0.0.1", "the address of /livez, /readyz and /metrics")
    add("health-port", "8081", "their port", int)
    given = vars(parser.parse_args(arguments))
    if image := given.pop("worker_image"):
        given["worker_defaults"]["image"] = image
    if "image" not in given["worker_defaults"]:
        parser.error("name the image of worker pods with --worker-image or FLOWGEN_WORKER_IMAGE")
    given["lease_seconds"] = max(1, round(given.pop("lease_duration")))
    return Options(**given)


def _duration(text: str) -> float:
    try:
        seconds = parse_duration(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    if not seconds:
        raise argparse.ArgumentTypeError("must be longer than zero")
    return seconds


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number of 0 or more")
    return int(text)


def _namespaces(text: str) -> list[str]:
    names = text.replace(",", " ").split()
    for name in names:
        if not re.fullmatch("[a-z0-9]([-a-z0-9]*[a-z0-9])?", name):
            raise argparse.ArgumentTypeError(f"'{name}' is not the name of a namespace")
    return sorted(set(names))


def _app(text: str) -> Body:
    try:
        validated = validate(AppConfig, yaml.safe_load(text) or {})
    except yaml.MarkedYAMLError as error:
        # Without the text around it, which may be a URL with a password.
        raise argparse.ArgumentTypeError(f"not valid YAML: {error.problem}") from None
    if errors := [found for found in validated.findings if not found.warning]:
        problems = (f"{'.'.join(map(str, found.field))}: {found.message}".removeprefix(": ") for found in errors)
        raise argparse.ArgumentTypeError("; ".join(problems))
    return dict(validated.raw)


def _worker(text: str) -> Body:
    try:
        return WorkerSettings.model_validate(yaml.safe_load(text) or {}).model_dump(by_alias=True, exclude_none=True)
    except yaml.YAMLError as error:
        raise argparse.ArgumentTypeError(f"not valid YAML: {error}") from None
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, item['loc']))}: {item['msg']}".removeprefix(": ") for item in error.errors())
        raise argparse.ArgumentTypeError("; ".join(problems)) from None
