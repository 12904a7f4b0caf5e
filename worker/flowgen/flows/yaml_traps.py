"""Finds where YAML has read a script otherwise than it was meant."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

_BREAK = re.compile("\r\n|[\r\n\x85\u2028\u2029]")
_TEXT_OR_COMMENT = re.compile(r"""("(?:\\.|[^"\\])*"|`[^`]*`|'(?:\\.|[^'\\])')|//.*""")
_USE_A_BLOCK = "write '|' after the key, and the code on the lines below it"


def source_lines(content: bytes) -> list[str]:
    encoding = "utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    return _BREAK.split(content.decode(encoding, errors="replace"))


def lost_code(scalar: Any, lines: list[str]) -> Iterator[tuple[int, str]]:
    """The line and the message of each warning about a YAML scalar that holds code."""
    start, end = scalar.start_mark, scalar.end_mark
    for number in range(end.line, len(lines)):
        rest = lines[number][end.column if number == end.line else 0 :].strip()
        if not rest:
            continue
        is_plain, is_same_line = not scalar.style, number == end.line and end.column > 0
        # Further down, `#{` may as well be an old line that was commented out.
        is_map = rest.startswith("#{") and (is_same_line or is_plain)
        is_cut_text = is_plain and is_same_line and rest.startswith("#") and _ends_inside_text(scalar.value)
        if is_map or is_cut_text:
            yield number + 1, f"YAML takes this line from '#' on as a comment, so it is not in the code; {_USE_A_BLOCK}"
        break
    if scalar.style != "|":
        written = [line.strip() for line in lines[start.line : end.line + 1]]
        for number, (line, following) in enumerate(pairwise(written), start.line + 1):
            comment = next((found[0] for found in _TEXT_OR_COMMENT.finditer(line) if not found[1]), None)
            if comment and following and not following.startswith("//") and f"{comment} {following}" in scalar.value:
                yield number, f"YAML joins these lines, so the // comment swallows the next one; {_USE_A_BLOCK}"


def _ends_inside_text(code: str) -> bool:
    return any(quote in _TEXT_OR_COMMENT.sub("", code) for quote in "\"`'")
