"""The quick check of many JSON texts, which must never pass what the full check refuses."""

import random

import orjson
import pytest

from flowgen._rhai import count_json
from flowgen.events import json_codec

SCALARS = [None, True, False, 0, -17, 2**63, 0.25, -1.5e-30, "", "plain text, longer than a word", 'é"\\\n\0€😀']
PIECES = [
    *(bytes([byte]) for byte in b'{}[]:,"\\ \t\n\r\x0b\x0c\0\x1f\x7f\x80\xc3\xff-+.eE019/ux'),
    *b"null nul true false NaN Infinity -Infinity e308 e309 e-400 E+99 e099 \\u00e9 \\u12 \\u+123".split(),
    *b"\\ud83d \\ude00 \\ud83d\\ude00 \\ud83d\\u0041 \xed\xa0\x80 \xc0\xaf \xf4\x90\x80\x80 \xef\xbb\xbf".split(),
    b"9" * 60,
    b"9" * 400,
]


def value(rng, depth=0):
    kind = rng.randrange(4 if depth < 3 else 2)
    if kind < 2:
        return rng.choice(SCALARS)
    items = [value(rng, depth + 1) for _ in range(rng.randrange(4))]
    return items if kind == 2 else {str(rng.choice(SCALARS)): item for item in items}


def damaged(rng, text):
    for _ in range(rng.randint(1, 2)):
        at = rng.randint(0, len(text))
        text = text[:at] + rng.choice([b"", *PIECES]) + text[at + rng.randrange(2) :]
    return text


def test_ordinary_json_passes():
    rng = random.Random(1)
    texts = [orjson.dumps(value(rng), option=rng.choice([0, orjson.OPT_INDENT_2])) for _ in range(2000)]
    assert count_json(texts) == len(texts)


def test_damaged_json_passes_only_if_the_full_check_accepts_it():
    rng = random.Random(2)
    texts = [damaged(rng, orjson.dumps(value(rng))) for _ in range(40_000)]
    passed = [text for text in texts if count_json([text])]
    assert 2000 < len(passed) < 20_000
    for text in passed:
        json_codec.check(text)


@pytest.mark.parametrize(
    "text", [b"", b" ", b"\xef\xbb\xbf1", b"1 1", b"1e309", b"9" * 400, b"NaN", b'"\\ud800"', b'{"\xff":1}', b"[1,]"]
)
def test_the_count_ends_at_the_first_bad_text(text):
    with pytest.raises(json_codec.InvalidJson):
        json_codec.check(text)
    assert count_json([b"1", b"{}", text, b"2"]) == 2


@pytest.mark.parametrize(("opening", "closing"), [(b"[", b"]"), (b'{"a":', b"}")])
def test_nesting_has_the_limit_of_the_full_check(opening, closing):
    depths = [json_codec.MAX_DEPTH, json_codec.MAX_DEPTH + 1, 1_000_000]
    assert [count_json([opening * depth + b"1" + closing * depth]) for depth in depths] == [1, 0, 0]
