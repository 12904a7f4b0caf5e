"""Prints what no command of a release shows. It is run as a script, on that release's code."""

import json

from flowgen.flows.app_config import AppConfig
from flowgen.flows.catalogue import ALIASES, TASK_TYPES
from flowgen.settings import Settings, annotation_parts
from flowgen_operator.builders.state import build_state_object

IDENTITIES = ("sync", "shop/orders.v2", "Über Uns/ä", "日本", f"shop/{'0123456789' * 6}")


def older_fields(model, path, seen):
    """A model that many tasks share is listed once."""
    if model in seen:
        return
    seen.add(model)
    yield from ({"path": [*path, old], "now": renamed.to} for old, renamed in model.renamed.items())
    for name, field in model.model_fields.items():
        for part in annotation_parts(field.annotation):
            if isinstance(part, type) and issubclass(part, Settings):
                yield from older_fields(part, [*path, field.alias or name], seen)


def state_objects(identity):
    flow = {"metadata": {"name": "orders", "namespace": "shop", "uid": "uid"}, "spec": {}}
    parts = ("cache", "cursors", "leases", "status")
    return {part: build_state_object(flow, identity, part)["metadata"] for part in parts}


def facts():
    seen = set()
    in_tasks = [old for name, kind in TASK_TYPES.items() for old in older_fields(kind.config_class(), [name], seen)]
    return {
        "app_config": AppConfig.model_json_schema(),
        "spellings": {
            "task_types": {alias: kind.name for alias, kind in ALIASES.items()},
            "task_fields": in_tasks,
            "app_config": list(older_fields(AppConfig, [], set())),
        },
        "state_objects": {identity: state_objects(identity) for identity in IDENTITIES},
    }


if __name__ == "__main__":
    print(json.dumps(facts()))
