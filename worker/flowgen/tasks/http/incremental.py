"""Tells the records that are new from those that an earlier run or page has emitted."""

import base64
import contextlib
import itertools
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, NamedTuple

from flowgen.errors import PermanentError
from flowgen.events import json_codec
from flowgen.tasks.http.paging_config import Incremental
from flowgen.tasks.http.records import DIGEST_BYTES, MISSING, digest, find, suggestion

# Their hashes take a fifth of what a ConfigMap holds.
MAX_BOUNDARY_RECORDS = 20_000

_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_UNSORTED_DATE = re.compile(
    rf"([a-z]{{3,9}},? )?(\d\d?[/.-]\d\d?[/.-]\d{{4}}\b|\d\d?[ -]{_MONTH}[ -]\d\d|{_MONTH} +\d\d?,? \d)", re.IGNORECASE
)
_FRACTION = re.compile(r"[.,]([0-9]+)")


class Rank(NamedTuple):
    """Where a value lies among others of its kind."""

    kind: str
    place: Any
    spelling: str = ""  # of text, and of digits in quotes

    def compare(self, other: "Rank") -> int:
        own, others = self.place, other.place
        if self.kind != other.kind:
            # Now and then, a hexadecimal id of fixed width has no letter.
            own, others = self.spelling, other.spelling
            if len(own) != len(others) or not (own + others).isalnum():
                raise PermanentError(f"incremental: {self.kind} cannot be compared with {other.kind}")
        return int(own > others) - int(own < others)


def rank_of(value: Any) -> Rank:
    if isinstance(value, bool) or not isinstance(value, str | int | float | Decimal):
        raise PermanentError(f"incremental: {json_codec.type_name(value)} is not a number, a time or text")
    if not isinstance(value, str) or _NUMBER.fullmatch(value):
        return Rank("a number", Decimal(str(value)), value if isinstance(value, str) else "")
    if _DATE.match(value):
        try:
            time = datetime.fromisoformat(value.upper())
        except ValueError:
            return Rank("text", value)
        fraction = _FRACTION.search(value)  # datetime keeps only six of its digits
        whole = time.replace(microsecond=0, tzinfo=time.tzinfo or UTC)
        return Rank("an ISO time", (whole, Decimal(f"0.{fraction[1]}") if fraction else 0))
    if _UNSORTED_DATE.match(value):
        raise PermanentError(
            "incremental: a date that does not begin with its year cannot be put in order; "
            "choose a field and an initial value that are ISO times or numbers"
        )
    return Rank("text", value, value)


@dataclass(frozen=True)
class Boundary:
    """The greatest value so far, as the API wrote it, and the hashes of the records that have it."""

    value: Any
    rank: Rank
    seen: frozenset[bytes] = frozenset()

    @staticmethod
    def at(value: Any) -> "Boundary":
        return Boundary(value, rank_of(value))

    @staticmethod
    def read(stored: bytes) -> "Boundary":
        """Also takes a bare value, which is what a person would store."""
        try:
            if not stored.startswith(b"{"):
                return Boundary.at(stored.decode().strip())
            fields = json_codec.loads(stored)
            hashes = base64.b64decode(fields.get("seen", ""))
            seen = frozenset(hashes[start : start + DIGEST_BYTES] for start in range(0, len(hashes), DIGEST_BYTES))
            return Boundary(fields["value"], rank_of(fields["value"]), seen)
        except (PermanentError, KeyError, TypeError, ValueError):
            raise PermanentError("incremental: the stored value cannot be read; set or delete its cache key") from None

    def written(self) -> bytes:
        return json_codec.dumps({"value": self.value, "seen": base64.b64encode(b"".join(sorted(self.seen))).decode()})

    def joined(self, other: "Boundary | None") -> "Boundary":
        order = 1 if other is None else self.rank.compare(other.rank)
        if other is None or order > 0:
            return self
        if order < 0:
            return other
        more = itertools.islice(other.seen - self.seen, max(MAX_BOUNDARY_RECORDS - len(self.seen), 0))
        return Boundary(self.value, self.rank, self.seen.union(more))


def check_written(value: bytes, stored: bytes | None, initial: Any) -> None:
    """Raises ValueError unless a run could compare what a user has written with the API's values."""
    try:
        new = Boundary.read(value)
    except PermanentError:
        raise ValueError("give a number, an ISO time or text that sorts, or what `get` prints") from None
    if new.value == "":
        raise ValueError("the value is empty; delete the key to start again from `initial`")
    known = None
    with contextlib.suppress(PermanentError):  # a damaged value says nothing of the API's
        known = Boundary.read(stored) if stored else Boundary.at(initial) if initial not in (None, "") else None
    try:
        new.joined(known)
    except PermanentError:
        assert known is not None
        raise ValueError(f"this is {new.rank.kind}, but the position is {known.rank.kind}: {known.value}") from None


class Sieve:
    """One run's filter. `reached` is where the next run may start, once this one has had all its pages."""

    def __init__(self, config: Incremental, start: Boundary | None) -> None:
        self._config = config
        self.start = self.reached = start
        self._previous: Rank | None = None

    def new_among(self, records: list[Any]) -> list[Any]:
        new: list[Any] = []
        greatest: Boundary | None = None
        at_greatest: list[Any] = []
        for number, record in enumerate(records, 1):
            value = self._field_of(record, "field", number)
            rank = rank_of(value)
            if self._config.ascending:
                self._check_order(rank)
            if self._was_emitted(record, rank, number):
                continue
            new.append(record)
            order = 1 if greatest is None else rank.compare(greatest.rank)
            if order > 0:
                greatest, at_greatest = Boundary(value, rank), []
            if order >= 0 and len(at_greatest) < MAX_BOUNDARY_RECORDS:
                at_greatest.append((record, number))
        if greatest is not None:
            found = Boundary(greatest.value, greatest.rank, frozenset(self._hash(*each) for each in at_greatest))
            self.reached = self.reached.joined(found) if self.reached else found
        return new

    def _was_emitted(self, record: Any, rank: Rank, number: int) -> bool:
        if self.start is not None and rank.compare(self.start.rank) < 0:
            return True
        return any(
            boundary is not None and not rank.compare(boundary.rank) and self._hash(record, number) in boundary.seen
            for boundary in (self.start, self.reached)
        )

    def _check_order(self, rank: Rank) -> None:
        if self._previous is not None and rank.compare(self._previous) < 0:
            raise PermanentError(
                f"incremental.ascending is set, but the records are not sorted by '{self._config.field}'"
            )
        self._previous = rank

    def _hash(self, record: Any, number: int) -> bytes:
        return digest(self._field_of(record, "id_field", number) if self._config.id_field else record)

    def _field_of(self, record: Any, setting: str, number: int) -> Any:
        path = getattr(self._config, setting)
        value = find(record, path)
        if value is MISSING or value is None or value == "":
            hint = suggestion(record, path) if value is MISSING else ""
            raise PermanentError(f"incremental.{setting}: record {number} has no '{path}'.{hint}")
        return value
