"""How many messages and bytes a source or a buffer may hold.

Setting `max_bytes` on a source or on a buffer below it moves the other's default, so that neither holds the other back.
"""

import math

from flowgen.api.config import RedeliveringConfig
from flowgen.api.container import default_byte_budget
from flowgen.engine.batching import BatchNode
from flowgen.engine.entrance import Entrance
from flowgen.engine.nodes import Node, Outlet

MAX_WINDOW = 1_000_000
# A partitioned buffer gets room for this many batches at once. With more keys in play it flushes early.
_PARTITIONS_TO_FILL = 16
_MOST_FOR_PARTITIONS = 50_000
# One batch fills while the one before it is on its way.
_BATCHES_IN_A_WINDOW = 2


def window_of(entrance: Entrance, below: list[Node]) -> int:
    """Enough messages to keep every slot busy, and to fill each buffer."""
    source = entrance.source
    if isinstance(source.config, RedeliveringConfig) and source.config.keeps_order():
        return 1
    to_fill: dict[Outlet, int] = {}
    for outlet in (*reversed(below), entrance):
        to_fill[outlet] = max((to_fill[child] for child in outlet.children), default=0)
        if isinstance(outlet, BatchNode):
            size = outlet.task.size
            if outlet.task.partitioned:
                size = max(size, min(size * _PARTITIONS_TO_FILL, _MOST_FOR_PARTITIONS))
            # Only a buffer straight below is sure to count whole batches; any other task may split them again.
            batches = max((to_fill[child] for child in outlet.children if isinstance(child, BatchNode)), default=1)
            to_fill[outlet] = max(to_fill[outlet], size * batches)
    wanted = max(source.window, sum(node.slots + 1 for node in below)) + _BATCHES_IN_A_WINDOW * to_fill[entrance]
    return int(min(wanted, source.config.max_in_flight or MAX_WINDOW))


def bytes_of_source(entrance: Entrance, below: list[Node]) -> float:
    asked = [node.task.max_bytes or 0 for node in below if isinstance(node, BatchNode)]
    own: float | None = entrance.source.config.max_bytes
    return own or max(default_byte_budget(), _BATCHES_IN_A_WINDOW * max(asked, default=0))


def bytes_of_buffer(node: BatchNode) -> float:
    if node.task.per_message:  # such a batch is promised to be whole
        return math.inf
    asked = [entrance.source.config.max_bytes or 0 for entrance in node.entrances]
    return node.task.max_bytes or max(default_byte_budget(), *asked) / _BATCHES_IN_A_WINDOW
