"""Gives the Flows of a namespace with a NATS account of its own that account's login, in place of the shared one."""

from pathlib import PurePosixPath

from flowgen_operator.defaults import Defaults
from flowgen_operator.names import Body

# As the chart names them in its defaults.
_VOLUME = "flowgen-nats"
_VARIABLE = "NATS_CREDENTIALS"


def with_login_of(namespace: str, defaults: Defaults) -> Defaults:
    secret = f"flowgen-nats-{namespace}"
    file = PurePosixPath("/etc/flowgen/secrets", secret, "login.json")
    shared = next((item.get("value") for item in defaults.worker.get("env", []) if item["name"] == _VARIABLE), None)
    own: dict[str, Body] = {
        "env": {"name": _VARIABLE, "value": str(file)},
        "volumes": {"name": _VOLUME, "secret": {"secretName": secret, "optional": True}},
        "volumeMounts": {"name": _VOLUME, "mountPath": str(file.parent), "readOnly": True},
    }
    worker = defaults.worker | {field: _with(defaults.worker.get(field, []), item) for field, item in own.items()}
    cache = defaults.app.get("cache", {})
    # A store that the defaults give another login keeps it.
    if "url" not in cache or cache.get("credentials_path") != shared:
        return Defaults(worker=worker, app=defaults.app)
    return Defaults(worker=worker, app=defaults.app | {"cache": cache | {"credentials_path": str(file)}})


def _with(items: list[Body], item: Body) -> list[Body]:
    return list({each["name"]: each for each in (*items, item)}.values())
