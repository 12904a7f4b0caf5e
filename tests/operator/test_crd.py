"""What a real API server makes of the CRD."""

import itertools
import json
from typing import Annotated, Literal

import pytest
import yaml
from pydantic import Field

from flowgen.api.config import MAX_DEPENDS_ON
from flowgen.flows.catalogue import TASK_TYPES
from flowgen.flows.crd import add_wiring_rules, crd
from flowgen.flows.model import MAX_TASKS
from flowgen.flows.structural import structural
from flowgen.settings import OptionalCount, Settings, TextOrResource
from tests.operator.support import HOOK, SHOW, TICK, Refused, flow, script
from tests.support.servers import CommandFailed, wait_for


def log(name, **fields):
    return {"log": {"name": name, **fields}}


def definition_of(kind, spec_schema):
    schema = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec_schema}}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.lower()}s.test.example"},
        "spec": {
            "group": "test.example",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": f"{kind.lower()}s"},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


def test_it_fits_the_annotation_of_a_plain_apply_with_room_to_spare():
    # kubectl writes it with no spaces.
    assert len(json.dumps(crd(), separators=(",", ":"))) < 262_144 * 0.75


def with_task_types(count):
    """The CRD with today's task types over again, up to that many, and the list of tasks in it."""
    definition = crd()
    spec = definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    tasks = spec["properties"]["flow"]["properties"]["tasks"]
    types = zip(range(count - 1), itertools.cycle(tasks["items"]["properties"].items()))
    last = {"log": tasks["items"]["properties"]["log"]}
    tasks["items"]["properties"] = {f"{name}_{number}": schema for number, (name, schema) in types} | last
    add_wiring_rules(tasks)
    return definition, tasks


def test_it_would_still_fit_with_ten_more_task_types():
    assert len(json.dumps(with_task_types(len(TASK_TYPES) + 10)[0])) < 262_144 * 0.9


def test_a_plugins_config_is_kept_whatever_it_holds_and_its_wiring_is_checked(namespace):
    source = {"plugin": {"name": "in", "type": "acme", "max_deliver": 3, "config": {"any": [1, {"thing": True}]}}}
    sink = {"plugin": {"name": "out", "type": "acme_sink", "depends_on": ["in"], "when": "true"}}
    assert namespace.apply(flow(source, sink), dry_run=True)["spec"]["flow"]["tasks"] == [source, sink]
    with pytest.raises(Refused, match='depends_on names "in", which is not an earlier task'):
        namespace.apply(flow(sink, source), dry_run=True)


def test_a_flow_is_stored_as_written_with_no_default_but_replicas(namespace):
    body = flow(
        {"generate": {"name": "tick", "count": 2, "payload": {"any": [1, {"thing": None}]}}},
        script({"resource": "a.rhai"}),
        log("show", depends_on=["tick", "shape"], retry={"max_attempts": "unlimited"}),
        config={"retry": {"max_attempts": 3}},
    )

    assert namespace.apply(body, dry_run=True)["spec"] == body["spec"] | {"replicas": 1}


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (flow(TICK, log("show", levl="info")), "levl: field not declared in schema"),
        (flow(TICK, log("show", level="loud")), 'Unsupported value: "loud"'),
        (flow(TICK, {"logg": {"name": "show"}}), "logg: field not declared in schema"),
        (flow(TICK, {"buffer": {"name": "batch"}}), "buffer.size: Required value"),
        (flow(TICK, log("show", retry={"max_attempts": "often"})), "max_attempts"),
        (flow(TICK, log("show", retry={"max_attempts": 0})), "greater than or equal to 1"),
        (flow(TICK, SHOW, log("tick")), 'more than one task named "tick"'),
        (flow(TICK, log("show", depends_on=["tock"])), 'depends_on names "tock", which is not an earlier task'),
        (flow(TICK, log("a", depends_on=["b"]), log("b")), 'depends_on names "b", which is not an earlier task'),
        (flow(TICK, log("a", depends_on=["a"])), 'depends_on names "a", which is not an earlier task'),
        (flow(TICK | SHOW), "a task is a map with one key"),
        (flow(TICK, {}), "a task is a map with one key"),
        (flow(name="1.orders"), "metadata.name"),
        (flow(config={"http_server": {"prot": 1}}), "prot: field not declared in schema"),
        (flow(resourcesFrom=[{"configMap": "a", "prefix": "a/../../"}]), "prefix"),
        (flow(worker={"hostNetwork": True}), "hostNetwork: field not declared in schema"),
        (flow(worker={"volumes": [{"name": "a", "hostPath": {"path": "/"}}]}), "hostPath: field not declared"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_refused(namespace, body, cause):
    with pytest.raises(Refused) as refusal:
        namespace.apply(body, dry_run=True)

    assert cause in str(refusal.value)


def test_plain_kubectl_apply_refuses_a_misspelt_field_and_explain_knows_the_right_one(namespace):
    with pytest.raises(CommandFailed, match=r'unknown field "spec.flow.tasks\[1\].log.levl"'):
        namespace.kubectl("apply", "-f", "-", input=yaml.safe_dump(flow(HOOK, log("show", levl="info"))))

    assert "The level of the log line" in namespace.kubectl("explain", "flow.spec.flow.tasks.log.level")


def test_the_largest_flow_is_within_the_budget_of_the_rules_even_with_sixty_task_types(namespace):
    names = [f"{number:063}" for number in range(MAX_TASKS)]
    tasks = [log(name, depends_on=names[:index][-MAX_DEPENDS_ON:]) for index, name in enumerate(names)]
    crowd = {"apiVersion": "test.example/v1", "kind": "Crowd", "metadata": {"name": "largest"}, "spec": tasks}
    path = f"apis/test.example/v1/namespaces/{namespace.name}/crowds?dryRun=All"

    namespace.kubectl("create", "-f", "-", input=json.dumps(definition_of("Crowd", with_task_types(60)[1])))

    assert len(namespace.apply(flow(*tasks), dry_run=True)["spec"]["flow"]["tasks"]) == MAX_TASKS
    accepted = wait_for(lambda: json.loads(namespace.request("POST", path, crowd)), "the new kind", timeout=20)
    assert accepted["spec"] == tasks


class Cat(Settings):
    type: Literal["cat"]
    lives: Annotated[int, Field(gt=0)]


class Dog(Settings):
    type: Literal["dog"]
    friend: "Dog | None" = None


class Shapes(Settings):
    pet: Cat | Dog
    code: TextOrResource
    count: OptionalCount = 5
    names: dict[str, list[str]] = {}


def test_unions_and_recursion_become_structural(cluster):
    schema = structural(Shapes.model_json_schema())

    pet = schema["properties"]["pet"]
    assert pet["required"] == ["type"]
    assert pet["properties"] == {
        "type": {"type": "string", "enum": ["cat", "dog"]},
        "lives": {"type": "integer", "minimum": 0, "exclusiveMinimum": True},
        "friend": {"x-kubernetes-preserve-unknown-fields": True},
    }
    assert "default" not in json.dumps(schema)
    definition = json.dumps(definition_of("Shape", schema))
    assert "created" in cluster.clients.kubectl("create", "--dry-run=server", "-f", "-", input=definition)
