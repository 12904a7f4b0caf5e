import pytest

from flowgen._rhai import CompileError
from flowgen.api.conditions import Condition
from flowgen.scripting.keywords import with_advice


@pytest.mark.parametrize(
    ("code", "ending"),
    [
        ("event.data.until", """'until' is a keyword. Write ["until"] instead of .until."""),
        ('"é" +\nevent.data.match', 'Write ["match"] instead of .match.'),
        ("#{a: 1, in: 2}", 'Put the key in quotes, as in "in".'),
        ("#{\n  default: 2}", 'Put the key in quotes, as in "default".'),
        ("let until = 1;", "Give the variable another name."),
        ("event.data.\n", ")"),
        ("let a = 1\nlet b = 2;", ")"),
    ],
)
def test_a_keyword_used_as_a_name_is_explained(code, ending):
    with pytest.raises(CompileError) as raised:
        Condition(code)
    assert with_advice(raised.value, code).endswith(ending)
