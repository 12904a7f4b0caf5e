"""Decides from a run of good and bad outcomes whether the bad ones have taken over."""

from collections import deque

# Trouble must last this long, so that one refused connection or one burst of bad messages marks no flow.
SECONDS_OF_PATIENCE = 10.0
# Fewer outcomes than this say too little about a share.
_LEAST_FOR_A_SHARE = 20
# A slow flow may take this long to gather them.
_SECONDS_TO_GATHER = 60.0


class Tally:
    """It turns bad after a streak with no good outcome, or once more than `share` of the recent ones are bad.

    It turns good again only after a good outcome, and once the share is below `share_to_clear`.
    """

    __slots__ = (
        "_bad",
        "_good",
        "_high_since",
        "_recent",
        "_share",
        "_share_to_clear",
        "_streak",
        "_streak_since",
        "is_bad",
        "last_bad_at",
    )

    def __init__(self, share: float, share_to_clear: float) -> None:
        self.is_bad = False
        self.last_bad_at = 0.0
        self._share, self._share_to_clear = share, share_to_clear
        self._recent: deque[tuple[float, int, int]] = deque()
        self._good = self._bad = 0  # the sums of `_recent`
        self._streak = self._streak_since = 0.0
        self._high_since: float | None = None

    @property
    def is_at_rest(self) -> bool:
        """Whether time alone cannot change it."""
        return not (self._bad or (self._streak >= 1 and not self.is_bad))

    def add(self, now: float, good: int, bad: int, weight: float) -> None:
        """`weight` is what the bad outcomes add to the streak, which is long enough at 1."""
        self._remember(now, good, bad)
        if good:
            self._streak = 0.0
        elif weight:
            self._streak_since = self._streak_since if self._streak else now
            self._streak = round(self._streak + weight, 2)
        share = self._bad / (self._good + self._bad or 1)
        if share <= self._share or self._good + self._bad < _LEAST_FOR_A_SHARE:
            self._high_since = None
        elif self._high_since is None:
            self._high_since = now
        if self.is_bad:
            self.is_bad = bool(self._streak) or share >= self._share_to_clear
            return
        has_lasted = bad > 0 and self._high_since is not None and now - self._high_since >= SECONDS_OF_PATIENCE
        self.is_bad = has_lasted or (self._streak >= 1 and now - self._streak_since >= SECONDS_OF_PATIENCE)

    def _remember(self, now: float, good: int, bad: int) -> None:
        if good or bad:
            self._recent.append((now, good, bad))
            self._good += good
            self._bad += bad
        if bad:
            self.last_bad_at = now
        while self._recent and self._is_outdated(now, *self._recent[0]):
            _, good, bad = self._recent.popleft()
            self._good -= good
            self._bad -= bad

    def _is_outdated(self, now: float, then: float, good: int, bad: int) -> bool:
        is_needed = not self.is_bad and self._good + self._bad - good - bad < _LEAST_FOR_A_SHARE
        return now - then >= (_SECONDS_TO_GATHER if is_needed else SECONDS_OF_PATIENCE)
