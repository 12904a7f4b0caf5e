"""`flowgen state list`, `get`, `set` and `delete`."""

import os
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import NamedTuple

import typer
import uvloop

from flowgen.cli.state.cursor_values import new_cursor
from flowgen.cli.state.opening import load_flow, opened, require_lasting_store, tell
from flowgen.durations import parse_duration
from flowgen.errors import PermanentError, did_you_mean
from flowgen.flows.loading import LoadedFlow
from flowgen.runtime.logs import one_line, set_up_logs
from flowgen.store.editing import CursorEdit
from flowgen.store.interface import Access, FlowState
from flowgen.store.marks import MARK, uid_in

_KEYS_TO_SUGGEST_FROM = 1000
_KEYS_TO_NAME = 5


class Target(NamedTuple):
    path: Path
    cursors: bool
    config: Path | None
    resources: Path | None
    credentials: Path | None
    take_over: str | None = None


def list_keys(target: Target, prefix: str) -> None:
    _run(target, "read", [prefix], lambda state: state.show_keys(prefix))


def get(target: Target, key: str) -> None:
    _run(target, "read", [key], lambda state: state.show(key))


def set_value(target: Target, key: str, value: str, ttl: str | None) -> None:
    if ttl is not None and target.cursors:
        raise PermanentError("a cursor never expires, so --ttl cannot go with --cursors")
    seconds, text = None if ttl is None else _seconds(ttl), os.fsencode(value)
    if target.cursors:
        _run(target, "create", [key], lambda state: state.set_cursor(key, text))
    else:
        _run(target, "create", [key], lambda state: state.set_in_cache(key, text, seconds))


def delete(target: Target, keys: list[str]) -> None:
    _run(target, "write", keys, lambda state: state.delete(keys))


def _seconds(ttl: str) -> float:
    try:
        seconds = parse_duration(ttl)
    except ValueError as error:
        raise PermanentError(f"--ttl: {error}") from None
    if not seconds:
        raise PermanentError("--ttl must be longer than zero")
    return seconds


def _run(target: Target, access: Access, keys: list[str], work: Callable[["_State"], Awaitable[None]]) -> None:
    if any(key != key.encode(errors="replace").decode() for key in keys):
        raise PermanentError("a key must be UTF-8 text")
    set_up_logs()
    flow = load_flow(target.path, target.config, target.resources)
    advice = "so there is nothing to see or edit. "
    if flow.incarnation:
        advice += "Set the Flow's spec.config.cache.type to configmap or nats"
    else:
        advice += "Give the same --state FILE or --config FILE here as to `flowgen run`"
    require_lasting_store(flow.app, advice)

    async def run() -> None:
        async with opened(flow.identity, flow.app, target.credentials, "store", access) as state:
            if access != "read":
                await _refuse_another_flows(flow, state, target.take_over)
            await work(_State(flow, state, target.cursors))

    uvloop.run(run())


async def _refuse_another_flows(flow: LoadedFlow, state: FlowState, take_over: str | None) -> None:
    """Only NATS is shared among namespaces, where two Flows may have one stateId."""
    if not flow.incarnation or flow.app.cache.type != "nats":
        return
    if (theirs := uid_in(await state.leases.get(MARK))) not in (None, flow.incarnation, take_over):
        raise PermanentError(
            f"another Flow, with the uid {theirs}, was the last to use this state. Nothing was changed. "
            f"If that Flow is gone, add --take-over={theirs}"
        )


class _State:
    """The cursors or the cache of one flow."""

    def __init__(self, flow: LoadedFlow, state: FlowState, cursors: bool) -> None:
        self._flow = flow
        self._state = state
        self._are_cursors = cursors
        self._store, self._kind = (state.cursors, "cursor") if cursors else (state.cache, "cache key")
        advice = "suspend the Flow first" if flow.incarnation else "stop the flow's workers first"
        self._edit = CursorEdit(state.leases, advice, tell)

    async def show_keys(self, prefix: str) -> None:
        keys = await self._keys(prefix)
        for key in keys:
            typer.echo(one_line(key))
        if not keys:
            which = f" that start with '{prefix}'" if prefix else ""
            tell(f"The flow '{self._flow.identity}' has no {self._kind}s{which} in this store.{await self._pointer()}")

    async def show(self, key: str) -> None:
        entry = await self._store.get(await self._whole_key(key))
        if entry is None:
            raise PermanentError(one_line(f"the flow '{self._flow.identity}' has {await self._no_such(key)}"))
        sys.stdout.buffer.write(entry.value + b"\n")

    async def set_in_cache(self, key: str, value: bytes, ttl: float | None) -> None:
        whole = await self._whole_key(key)
        stored = await self._store.get(whole)
        for task in self._flow.checked.tasks:
            if prefix := task.config.position_key_prefix():
                if whole == prefix:
                    raise PermanentError(
                        f"the task '{task.config.name}' has stored no position yet; "
                        "set `incremental.initial` to choose where it starts"
                    )
                try:
                    if whole.startswith(f"{prefix}."):
                        task.config.check_cache_value(value, stored.value if stored else None)
                except (PermanentError, ValueError) as error:
                    raise PermanentError(one_line(f"'{whole}' was not changed: {error}")) from None
        await self._store.put(whole, value, ttl)

    async def set_cursor(self, key: str, value: bytes) -> None:
        await self._edit.refuse_while_held()
        stored = await self._store.get(key)
        new = new_cursor(self._flow, key, value, stored)
        async with self._edit.leading(new.epoch) as epoch:
            if await self._store.compare_and_set(key, new.stored(epoch), stored.revision if stored else None) is None:
                raise PermanentError(f"a worker moved the cursor '{key}' meanwhile; stop it, and try again")

    async def delete(self, keys: list[str]) -> None:
        if not self._are_cursors:
            await self._delete([await self._whole_key(key) for key in keys])
            return
        await self._edit.refuse_while_held()
        async with self._edit.leading():
            # A task's name stands for all of its cursors.
            await self._delete([one for key in keys for one in await self._of_task(key) or [key]])

    async def _delete(self, keys: list[str]) -> None:
        """The Flow's mark stays among the leases, so its workers do not take an empty store for a lost one."""
        for key in keys:
            if await self._store.get(key) is None:
                tell(f"Nothing to delete: the flow '{self._flow.identity}' has {await self._no_such(key)}")
            else:
                await self._store.delete(key)

    async def _of_task(self, name: str) -> list[str]:
        return [key for key in await self._keys(name) if key == name or key.startswith(f"{name}.")]

    async def _whole_key(self, key: str) -> str:
        """The key of an incremental pull ends in a hash, which may be left out if there is only one."""
        if self._are_cursors or all(key != task.config.position_key_prefix() for task in self._flow.checked.tasks):
            return key
        found = await self._keys(f"{key}.")
        if len(found) > 1:
            raise PermanentError(f"{len(found):,} keys start with '{key}'; name one, such as {found[0]}")
        return found[0] if found else key

    async def _keys(self, prefix: str) -> list[str]:
        """Notes about crashes lie among the cursors, and are listed only when asked for."""
        hides_notes = self._are_cursors and not prefix
        return [key for key in await self._store.list(prefix) if not (hides_notes and key.startswith("."))]

    async def _no_such(self, key: str) -> str:
        if not self._are_cursors and await self._state.cursors.get(key):
            hint = " It has a cursor of that name; add --cursors."
        elif longer := await self._keys(key):
            hint = f" It has {', '.join(longer[:_KEYS_TO_NAME])}{' and more' * (len(longer) > _KEYS_TO_NAME)}."
        else:
            hint = did_you_mean(key, (await self._keys(key[:1]))[:_KEYS_TO_SUGGEST_FROM]) or await self._pointer()
        return f"no {self._kind} '{key}'.{hint}"

    async def _pointer(self) -> str:
        if self._are_cursors:
            pulls = any(task.config.position_key_prefix() for task in self._flow.checked.tasks)
            return " The position of an incremental pull is a cache key; leave out --cursors." * pulls
        cursors = [key for key in await self._state.cursors.list() if not key.startswith(".")]
        return " It has cursors, which --cursors shows." * bool(cursors)
