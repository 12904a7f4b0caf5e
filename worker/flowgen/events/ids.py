"""Time-ordered unique ids."""

import os
import time

_millisecond = 0
_prefix = ""
_counter = 0


def uuid7() -> str:
    """A UUIDv7. Every source message takes one, so the random part is drawn once a millisecond and then counted up."""
    global _millisecond, _prefix, _counter
    now = time.time_ns() // 1_000_000
    if now != _millisecond:
        noise = os.urandom(9).hex()
        stamp = f"{now:012x}"
        _millisecond = now
        _prefix = f"{stamp[:8]}-{stamp[8:]}-7{noise[:3]}-{'89ab'[int(noise[3], 16) % 4]}{noise[4:7]}-"
        _counter = 1 << 48 | int(noise[7:], 16) << 3  # the leading 1 is cut off, and keeps the zeros after it
    _counter += 1
    return _prefix + hex(_counter)[3:]
