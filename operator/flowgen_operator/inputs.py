"""The ConfigMaps that each Flow waits on or reads, but that need not be its own."""

from collections.abc import Iterable

from flowgen_operator.names import Key


class Inputs:
    """Indexed both ways, since every event of a ConfigMap asks for its readers."""

    def __init__(self) -> None:
        self._of_flow: dict[Key, set[Key]] = {}
        self._readers: dict[Key, set[Key]] = {}

    def flows_that_read(self, config_map: Key) -> list[Key]:
        return sorted(self._readers.get(config_map, ()))

    def known_flows(self) -> list[Key]:
        return list(self._of_flow)

    def note(self, flow: Key, config_maps: Iterable[Key]) -> None:
        self.forget(flow)
        self._of_flow[flow] = set(config_maps)
        for config_map in self._of_flow[flow]:
            self._readers.setdefault(config_map, set()).add(flow)

    def forget(self, flow: Key) -> None:
        for config_map in self._of_flow.pop(flow, ()):
            self._readers[config_map].remove(flow)
            if not self._readers[config_map]:
                del self._readers[config_map]
