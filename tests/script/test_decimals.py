import decimal
import random

import pytest

from tests.script.harness import error_of, outputs, result_of, scripted


@pytest.mark.parametrize(
    ("code", "text"),
    [
        ('decimal("0.1") + decimal("0.2")', "0.3"),
        ('decimal("19.90") * 3', "59.70"),
        ("decimal(19.99) * 1.1", "21.989"),
        ('1 - decimal("1.00")', "0.00"),
        ('decimal("10.00") / 4', "2.50"),
        ("decimal(2) / 3", "0.6666666666666666666666666667"),
        ('decimal("-7.5") % 2', "-1.5"),
        ('[decimal("1.05") ** 2, decimal(2) ** -2]', "[1.1025, 0.25]"),
        ('[decimal(" 1e3 "), decimal("-.5"), decimal("+007"), -decimal("1.0")]', "[1000, -0.5, 7, -1.0]"),
        ("decimal(1) + 12345678901234567890.25", "12345678901234567891.25"),
        ('[round(decimal("2.665"), 2), round(decimal("-2.5")), decimal(5).round(2)]', "[2.67, -3, 5.00]"),
        (
            'let d = decimal("-1.5"); [d.floor(), d.ceiling(), d.abs(), d.to_int(), d.to_float()]',
            "[-2, -1, 1.5, -1, -1.5]",
        ),
        ('let total = 0; total += decimal("0.10"); total *= 2; total', "0.20"),
        ('[decimal("0.10"), 0.2, 1].sum()', "1.30"),
        ('let a = [decimal("2.0"), 10, 1.5]; [a.sorted(), a.min(), max(a[0], 1)]', "[[1.5, 2.0, 10], 1.5, 2.0]"),
        (
            'let d = decimal("1.0"); [d == 1, d == decimal("1.00"), 0.5 < d, d != (), d == "1.0", d >= 2]',
            "[true, true, true, true, false, false]",
        ),
        ('let d = decimal("1.50"); `${d} ` + d + render(" {{d}} ", #{d: d}) + type_of(d)', "1.50 1.50 1.50 decimal"),
        ("type_of(12345678901234567890.25 + 1)", "f64"),
    ],
)
async def test_decimal(code, text):
    assert await result_of(f"let value = {{ {code} }}; value.to_string()") == text


async def test_json_keeps_every_digit():
    async with scripted('#{n: decimal("12345678901234567890.10") + 1, small: decimal("1e-9")}') as flow:
        [event] = await outputs(flow)
    assert event.payload.json() == b'{"n":12345678901234567891.10,"small":0.000000001}'


async def test_arithmetic_agrees_with_python():
    code = """event.data.map(|pair| {
        let a = decimal(pair[0]);
        let b = decimal(pair[1]);
        [a + b, a - b, a * b, a % b, a / b, a.round(2)].map(|result| result.to_string())
    })"""
    chance = random.Random(1)

    def number():
        digits = chance.choice([-1, 1]) * chance.randint(1, 10 ** chance.choice([0, 1, 3, 12, 35]))
        return decimal.Decimal(f"{digits}e-{chance.choice([0, 0, 2, 3, 30])}")

    exact, quotient = (decimal.Context(prec=digits, rounding=decimal.ROUND_HALF_UP) for digits in (200, 28))
    pairs = [(number(), number()) for _ in range(500)]
    results = await result_of(code, [[str(a), str(b)] for a, b in pairs])
    for (a, b), result in zip(pairs, results, strict=True):
        operations = [exact.add, exact.subtract, exact.multiply, exact.remainder, quotient.divide]
        expected = [*(operation(a, b) for operation in operations), exact.quantize(a, decimal.Decimal("0.01"))]
        # Python keeps the zeros that end a rounded quotient.
        assert decimal.Decimal(result.pop(4)) == expected.pop(4), (a, b)
        assert result == [f"{value:zf}" for value in expected], (a, b)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        *((f'decimal("{text}")', "is not a number like") for text in ["", "1,50", "1_0", "NaN", "inf", ".-5", "é"]),
        ("decimal(())", "a missing field"),
        ("decimal(1) / 0", "division by zero"),
        ('decimal(1) % decimal("0.0")', "division by zero"),
        ('decimal("1e999999999999")', "more than 1000 digits"),
        ('decimal("1e-9223372036854775807")', "more than 1000 digits"),
        ('let d = decimal("1.1"); loop { d *= d; }', "more than 1000 digits"),
        ("decimal(9) ** 9223372036854775807", "more than 1000 digits"),
        ("decimal(2) ** 0.5", "must be a whole number"),
        ('decimal("1e30").to_int()', "overflows"),
    ],
)
async def test_errors_name_the_cause(code, message):
    assert message in await error_of(code)
