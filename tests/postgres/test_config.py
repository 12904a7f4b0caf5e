import pytest

from flowgen.flows.app_config import AppConfig
from flowgen.flows.checking import check_flow

LOGIN = {"name": "db", "credentials_path": "postgres.json"}
ONCE = {"generate": {"name": "once", "count": 1}}


def problems(*tasks):
    return [found.message for found in check_flow({"tasks": list(tasks)}, AppConfig()).problems]


@pytest.mark.parametrize(
    ("query", "parameters", "message"),
    [
        ("SELECT $1, '$2', $$ $3; $$, a$4 -- $5;\n;", ["a"], None),
        ("SELECT {{#if event.data.a}}$1{{/if}} {{env.REST}}", ["a", "b"], None),
        ("SELECT $2", ["a"], "uses $2, but `parameters` has 1"),
        ("SELECT $2", ["a", "b"], "does not use $1"),
        ("SELECT 1; SELECT 2", [], "one statement"),
        (" ", [], "no statement"),
        ("SELECT '{{evnt.data}}'", [], "Did you mean 'event'"),
        ("SELECT E'a' -- b\n'{{event.data}}'", [], "cannot continue an E'...' string"),
        ("SELECT {{{event.data}}}", [], "run as SQL"),
        ("{{event.data.sql}}", [], "run as SQL"),
    ],
)
def test_lint_reads_the_query(query, parameters, message):
    found = problems(ONCE, {"postgres_query": {**LOGIN, "query": query, "parameters": parameters}})
    assert [message in each for each in found] == [True] * bool(message)


@pytest.mark.parametrize("table", ["a.b.c", "a.", "x" * 64])
def test_lint_refuses_what_cannot_be_a_tables_name(table):
    [found] = problems(ONCE, {"postgres_write": {**LOGIN, "table": table}})
    assert "is not `name` or `schema.name`" in found


@pytest.mark.parametrize(
    ("fields", "warns"),
    [
        ({"change_type": "upsert"}, True),
        ({"change_type": "upsert", "max_in_flight": 1}, False),
        ({"change_type": "upsert", "order_by": "{{event.data.id}}"}, False),
        ({"change_type": "upsert", "any_order": True}, False),
        ({}, False),
    ],
)
def test_lint_warns_of_upserts_that_can_be_reordered(fields, warns):
    found = problems(ONCE, {"iterate": {"name": "each"}}, {"postgres_write": {**LOGIN, "table": "t", **fields}})
    assert ["max_in_flight: 1 on 'db'" in each for each in found] == [True] * warns
