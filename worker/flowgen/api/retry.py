"""How often to try, and how long to wait in between."""

import random
from typing import Annotated

from flowgen.settings import POSITIVE, Duration, OptionalCount, Renamed, Settings, option

LONGEST_WAIT = 300.0


class Retry(Settings):
    """How a transient failure is tried again."""

    renamed = {"max_delay": Renamed("max_backoff")}

    max_attempts: OptionalCount = option(10, "Attempts in all, the first included, or `unlimited`.")
    initial_backoff: Annotated[Duration, POSITIVE] = option("1s", "The first wait. Each later one doubles, ±50%.")
    max_backoff: Annotated[Duration, POSITIVE] = option("5m", "The longest wait, at most 5 minutes.")

    def allows_another(self, attempts: int) -> bool:
        """Whether one more attempt may follow this many."""
        return self.max_attempts is None or attempts < self.max_attempts

    def wait_after(self, attempts: int) -> float:
        """The seconds to wait after this many attempts."""
        wait: float = self.initial_backoff * 2 ** min(attempts - 1, 64) * random.uniform(0.5, 1.5)
        return min(wait, self.max_backoff, LONGEST_WAIT)


def reconnect_wait(failures: int) -> float:
    """Connections are tried for ever, and soon enough that a flow resumes shortly after its service does."""
    wait: float = min(0.25 * 2 ** min(failures - 1, 16), 10.0)
    return wait * random.uniform(0.75, 1.25)
