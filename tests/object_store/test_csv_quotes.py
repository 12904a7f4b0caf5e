"""The search for a cell that goes on after its closing quote."""

import itertools

import pytest

from flowgen.tasks.object_store.format_options import FormatOptions
from flowgen.tasks.object_store.formats.csv_dialect import Dialect


def first_misquoted_cell(text):
    start, state = 0, "start"
    for position, character in enumerate(text):
        if state == "quoted":
            state = "closed" if character == '"' else state
        elif character in ",\n":
            start, state = position + 1, "start"
        elif state in ("start", "closed") and character == '"':
            state = "quoted"
        elif state in ("closed", "padded"):
            if character != " ":
                return start
            state = "padded"
        else:
            state = "bare"
    return None


@pytest.mark.parametrize("length", range(1, 7))
def test_it_agrees_with_a_reading_character_by_character(length):
    dialect = Dialect(",", FormatOptions())
    for text in map("".join, itertools.product('",\né ' if length < 6 else '",é', repeat=length)):
        assert dialect.misquoted(text) == first_misquoted_cell(text), text
