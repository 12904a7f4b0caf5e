"""What a worker remembers of the messages that have failed."""

from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass
from time import monotonic

from flowgen.delivery.dead_letter_format import Verdict
from flowgen.engine.acks import History
from flowgen.events.event import Failure

# A message that is this overdue has been finished by another replica, or removed from its broker.
_SECONDS_OVERDUE = 3600.0


@dataclass(slots=True, eq=False)
class Record(History):
    failed_deliveries: int = 0  # whoever was at fault
    failure: Failure | None = None  # the last
    verdict: Verdict | None = None  # once it is for the dead_letter chain
    # Its name, while it may have been in the flow at a crash and has not been through it since.
    suspect: str | None = None
    was_delivered_before: bool = False
    forget_at: float = 0.0
    acks_at_first_failure: int | None = None  # its source's count


class FailureCounts(OrderedDict[Hashable, Record]):
    """By the messages' keys, with the one that failed longest ago first."""

    def keep(self, key: Hashable, record: Record, delay: float) -> None:
        now = monotonic()
        record.forget_at = now + delay + _SECONDS_OVERDUE
        self[key] = record
        self.move_to_end(key)
        while next(iter(self.values())).forget_at < now:
            self.popitem(last=False)
