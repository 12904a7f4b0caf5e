"""Which store an identity's state is in, noted in a ConfigMap that outlasts its Flow as that state does."""

from flowgen.store.configmap_format import IDENTITY_ANNOTATION, object_name
from flowgen_operator import stores
from flowgen_operator.api import Api
from flowgen_operator.builders.records import DefaultsRecord, record_data, stored_record
from flowgen_operator.builders.state import build_state_object
from flowgen_operator.children import explaining_refusal
from flowgen_operator.conditions import Blocked, Reason
from flowgen_operator.defaults import Defaults
from flowgen_operator.names import Body, Key, key_of

_PART = "store"
_NO_DEFAULTS = Defaults(worker={}, app={})


def name_for(identity: str) -> str:
    return object_name(identity, _PART)


def worth_keeping(flow: Body, record: DefaultsRecord) -> DefaultsRecord | None:
    """The part of the Flow's record that a later Flow of its identity needs."""
    spec = flow["spec"]
    if not spec.get("keepState", True):
        return None
    if not record.keeps_state and not stores.moves_tasks(spec, record.defaults, _NO_DEFAULTS):
        return None
    return DefaultsRecord(
        defaults=stores.with_store_of(_NO_DEFAULTS, record.defaults),
        own_cache=record.own_cache,
        keeps_state=record.keeps_state,
        annotation_is_spent=record.annotation_is_spent,
    )


async def recall(api: Api, flow: Body, identity: str) -> DefaultsRecord | None:
    return stored_record(await api.get("ConfigMap", _key(flow, identity)))


async def keep(api: Api, flow: Body, identity: str, kept: DefaultsRecord | None) -> DefaultsRecord | None:
    """Gives what was kept until now."""
    key = _key(flow, identity)
    live = await api.get("ConfigMap", key)
    if live and live["metadata"].get("annotations", {}).get(IDENTITY_ANNOTATION) != identity:
        raise Blocked(Reason.NAME_TAKEN, f"A ConfigMap named '{key.name}' exists and is not this Flow's state.")
    wanted = build_state_object(flow, identity, _PART)
    with explaining_refusal(wanted):
        if kept:
            await api.apply(wanted | {"data": record_data(kept)}, force=live is not None)
        elif live:
            await api.delete("ConfigMap", live)
    return stored_record(live)


def _key(flow: Body, identity: str) -> Key:
    return key_of(flow)._replace(name=name_for(identity))
