"""Cron expressions: cronsim's, plus nicknames, a year field and the nearest weekday (`15W`)."""

import calendar
import datetime
import re
import zoneinfo

import cronsim

_NICKNAMES = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_YEARS = range(1970, 2200)
_YEAR_TERM = re.compile(r"(?:\*|(\d{4})(?:-(\d{4}))?)(?:/([1-9]\d*))?")


class Cron:
    def __init__(self, expression: str, timezone: str = "UTC") -> None:
        _refuse_other_dialects(expression)
        fields = _NICKNAMES.get(expression.strip().lower(), expression).upper().replace("?", "*").split()
        if len(fields) not in (5, 6, 7):
            raise ValueError("a cron expression has 5 fields, 6 with leading seconds, or 7 with a trailing year too")
        self._zone = zoneinfo.ZoneInfo(timezone)
        self._years = _years(fields.pop() if len(fields) == 7 else "*")
        self._weekday_near: int | None = None
        if near := re.fullmatch(r"([1-9]|[12]\d|3[01])W", fields[-3]):
            if fields[-1] != "*":
                raise ValueError("with W in the day of the month, the day of the week must be *")
            self._weekday_near, fields[-3] = int(near[1]), "*"
        self._expression = " ".join(fields)
        try:
            cronsim.CronSim(self._expression, datetime.datetime.now(self._zone))
        except cronsim.CronSimError as error:
            raise ValueError(f"not a valid cron expression: {str(error).lower()}") from None

    def next_after(self, moment: float) -> float | None:
        """The first time later than `moment`, in Unix seconds. None when there will be no more."""
        after = datetime.datetime.fromtimestamp(int(moment), self._zone)
        while found := next(cronsim.CronSim(self._expression, after), None):
            if found.year > max(self._years):
                break
            if found.timestamp() <= moment:
                # In the hour that daylight saving repeats, the next wall-clock match may lie in its first pass.
                after = found
            elif found.year not in self._years:
                after = found.replace(month=12, day=31, hour=23, minute=59, second=59)
            elif self._weekday_near and found.day != _weekday_near(found.year, found.month, self._weekday_near):
                after = found.replace(hour=23, minute=59, second=59)
            else:
                return found.timestamp()
        return None

    def for_kubernetes(self) -> str:
        """The same times in the five fields of a CronJob. A ValueError names what those cannot express."""
        times = cronsim.CronSim(self._expression, datetime.datetime.now(self._zone))
        if times.seconds != {0}:
            raise ValueError("seconds")
        if not self._years.issuperset(_YEARS):
            raise ValueError("a year")
        if self._weekday_near or not all(isinstance(day, int) and day >= 0 for day in (*times.days, *times.weekdays)):
            raise ValueError("L, W or #")
        minute, hour, day, month, weekday = self._expression.split()[-5:]
        weekdays = {number % 7 for number in times.weekdays if isinstance(number, int)}
        is_daily = (len(times.days) == 31, len(weekdays) == 7)
        if times.day_and and not any(is_daily):
            raise ValueError("a day that must match both a day of the month and a day of the week")
        if not times.day_and and any(is_daily):
            is_daily = (True, True)
        # Kubernetes has no weekday 7, and a star anywhere in either field changes how it joins the two.
        if 7 in times.weekdays or "*" in weekday:
            weekday = ",".join(map(str, sorted(weekdays)))
        if "*" in day and "," in day:
            day = ",".join(map(str, sorted(times.days)))
        return " ".join((minute, hour, "*" if is_daily[0] else day, month, "*" if is_daily[1] else weekday))


def _refuse_other_dialects(expression: str) -> None:
    """Other schedulers put into the expression what is a field of its own here."""
    if zoned := re.fullmatch(r"\s*(?:CRON_)?TZ=(\S+)\s+(.+?)\s*", expression, re.I | re.S):
        zone, rest = zoned[1].strip("\"'"), zoned[2]
    elif zoned := re.fullmatch(r"\s*(.+?)\s+(UTC|[A-Z][a-z]{3,}/\S+)\s*", expression):
        rest, zone = zoned.groups()
    if zoned:
        raise ValueError(f'the time zone is a field of its own; write cron: "{rest}" and timezone: {zone}')
    if every := re.fullmatch(r"\s*@every\s+(\S+)\s*", expression, re.I):
        raise ValueError(f"@every is not cron; instead of cron, write interval: {every[1]}")
    if expression.strip().lower() == "@reboot":
        raise ValueError("@reboot is not a time; instead of cron, write count: 1 and allow_rerun: true")


def _years(field: str) -> set[int]:
    years: set[int] = set()
    for term in field.split(","):
        match = _YEAR_TERM.fullmatch(term)
        if match is None:
            raise ValueError("not a valid cron expression: bad year")
        first, last, step = match.groups()
        stop = int(last or first) + 1 if last or (first and not step) else _YEARS.stop
        years.update(range(int(first or _YEARS.start), stop, int(step or 1)))
    if not years:
        raise ValueError("not a valid cron expression: bad year")
    return years


def _weekday_near(year: int, month: int, day: int) -> int | None:
    """The Monday to Friday that is nearest to the day, within its month."""
    last = calendar.monthrange(year, month)[1]
    nearby = (day, day - 1, day + 1, day - 2, day + 2) if day <= last else ()
    return next((near for near in nearby if 1 <= near <= last and calendar.weekday(year, month, near) < 5), None)
