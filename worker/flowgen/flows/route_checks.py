"""Lints `when`."""

from collections.abc import Iterator, Sequence

from flowgen.api import Finding
from flowgen.api.config import OTHERWISE
from flowgen.errors import did_you_mean


def check_when(when: str, siblings_of_each_parent: Sequence[Sequence[object]]) -> Iterator[Finding]:
    """For each of the task's parents, it is given the `when` of that parent's other children."""
    place = ("when",)
    if when == OTHERWISE:
        if any(all(other in (None, OTHERWISE) for other in siblings) for siblings in siblings_of_each_parent):
            message = "otherwise needs a sibling with a `when`. Tasks form a chain unless each route has depends_on"
            yield Finding(f"{message}, so name the same parent in all of them", place)
        return
    if when.startswith("{{"):
        yield Finding("when is Rhai and not a template, so leave out the braces", place)
        return
    from flowgen._rhai import CompileError
    from flowgen.api.conditions import Condition
    from flowgen.scripting.keywords import with_advice
    from flowgen.scripting.syntax import trees_of
    from flowgen.scripting.vocabulary import advice
    from flowgen.tasks.script.mistakes import mistakes

    try:
        program = Condition(when).program
    except CompileError as error:
        yield Finding(f"when: {with_advice(error, when)}", place, line=error.line, column=error.column)
        return
    for found in mistakes(trees_of(program), None):
        yield Finding(found.message, place, True, found.line, found.column)
    for use in program.unknown_names():
        is_whole = use["name"] == when
        hint = did_you_mean(when, [OTHERWISE]) if is_whole else advice(use["kind"], use["name"], use["known"])
        yield Finding(
            f"there is no {use['kind']} '{use['name']}'.{hint}", place, not is_whole, use["line"], use["column"]
        )
