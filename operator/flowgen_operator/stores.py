"""Which store a Flow's defaults lead it to, and how to keep it there while the other defaults change."""

import json
import re
from pathlib import PurePosixPath

from flowgen.flows.resource import CREDENTIALS_DIRECTORY
from flowgen.store.config import CacheSettings
from flowgen_operator.checks import pod_config
from flowgen_operator.defaults import Defaults
from flowgen_operator.names import Body

# The fields of `cache` that decide which state a worker finds. Another login may be another account's.
_PLACE_FIELDS = ("enabled", "type", "url", "credentials_path", "domain", "runtime", "system")
# The chart sets these, so that tasks reach the store's server with the store's login.
_LOGIN_VARIABLES = ("NATS_URL", "NATS_CREDENTIALS")
_LOGIN_IN_URL = re.compile(r"(^|,\s*)(\w+://)?[^,]*@")


def placing(cache: Body) -> Body:
    return {field: cache[field] for field in _PLACE_FIELDS if field in cache}


def cache_of(defaults: Defaults, own_cache: Body) -> Body:
    return dict(pod_config(defaults.app, {"cache": own_cache})["cache"])


def place_of(cache: Body) -> Body:
    """Equal for two `cache` sections that lead to the same state. It holds no secret."""
    kind = cache.get("type", "memory") if cache.get("enabled", True) else "memory"
    if kind != "nats":
        return {"type": kind}
    usual = CacheSettings().model_dump()
    place = {field: value for field, value in placing(cache).items() if value not in (usual[field], {})}
    return place | {"url": _LOGIN_IN_URL.sub(r"\1\2", cache.get("url", usual["url"]))}


def describe(place: Body) -> str:
    if place["type"] != "nats":
        return "ConfigMaps" if place["type"] == "configmap" else place["type"]
    details = [f"{field} {value}" for field, value in place.items() if field in ("credentials_path", "domain")]
    details += [f"bucket {place[field]['db_name']}" for field in ("runtime", "system") if field in place]
    return f"NATS at {place['url']}" + (f" ({', '.join(details)})" if details else "")


def moves_tasks(spec: Body, before: Defaults, after: Defaults) -> bool:
    """Whether tasks that use the chart's server would find another server or account, without their streams."""
    text = json.dumps([spec["flow"], spec.get("config", {})])
    own = {item["name"] for item in spec.get("worker", {}).get("env", [])}
    later = _login_variables(after)
    changed = {name: variable for name, variable in _login_variables(before).items() if later.get(name) != variable}
    # The login's file goes with its variable, also for a task that spells out the path.
    file = changed.get("NATS_CREDENTIALS", {}).get("value")
    return bool(file and file in text) or any(f"env.{name}" in text for name in changed.keys() - own)


def with_store_of(base: Defaults, donor: Defaults) -> Defaults:
    """`base`, but for the store and its login, which are those of `donor`."""
    cache = {field: value for field, value in base.app.get("cache", {}).items() if field not in _PLACE_FIELDS}
    cache |= placing(donor.app.get("cache", {}))
    app = {section: value for section, value in base.app.items() if section != "cache"}
    variables = _login_variables(donor)
    files = (cache.get("credentials_path"), variables.get("NATS_CREDENTIALS", {}).get("value"))
    mounts = [item for item in donor.worker.get("volumeMounts", []) if any(_holds(item, file) for file in files)]
    volumes = [item for item in donor.worker.get("volumes", []) if item["name"] in {each["name"] for each in mounts}]
    worker = dict(base.worker)
    for field, items in {"env": list(variables.values()), "volumes": volumes, "volumeMounts": mounts}.items():
        if items:
            worker[field] = _replaced(worker.get(field, []), items)
    return Defaults(worker=worker, app=app | ({"cache": cache} if cache else {}))


def store_status(cache: Body, worker: Body, credentials: list[Body]) -> Body:
    """`worker` and `credentials` are a Flow's, with its defaults."""
    place = place_of(cache)
    secrets = {item["name"]: item.get("secret", {}).get("secretName") for item in worker.get("volumes", [])}
    mounted = [{"mountPath": f"{CREDENTIALS_DIRECTORY}/{item['secret']}"} | item for item in credentials]
    mounted += [
        {"secret": secrets[item["name"]], "mountPath": item["mountPath"]}
        for item in worker.get("volumeMounts", [])
        if secrets.get(item["name"])
    ]
    login = next((item for item in mounted if _holds(item, place.get("credentials_path"))), None)
    return {"cache": place, "credentials": login}


def _login_variables(defaults: Defaults) -> dict[str, Body]:
    return {item["name"]: item for item in defaults.worker.get("env", []) if item["name"] in _LOGIN_VARIABLES}


def _holds(mount: Body, file: str | None) -> bool:
    return file is not None and PurePosixPath(CREDENTIALS_DIRECTORY, file).is_relative_to(mount["mountPath"])


def _replaced(items: list[Body], replacements: list[Body]) -> list[Body]:
    """In place where the name is there already, since another order would restart the pods."""
    left = {item["name"]: item for item in replacements}
    return [*(left.pop(item["name"], item) for item in items), *left.values()]
