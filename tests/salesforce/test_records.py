import asyncio
import time
from decimal import Decimal

import pyarrow
import pyarrow.dataset
import pytest

from tests.support.bigquery import bigquery_emulator, dataset
from tests.support.flows import Failed, eventually, example, flowgen, running, through

__all__ = ["bigquery_emulator", "dataset"]

HOSTILE = "x' OR Name != 'y\\' \"} & <a/>%_ :tag"
FROM_EVENT = {"sobject_type": "Account", "payload": {"from_event": True}}
RETRY = {"retry": {"max_attempts": 5, "initial_backoff": "10ms"}}


async def test_one_record_through_its_life(sf):
    async def do(operation, data=None, **fields):
        return (await sf.run("restapi_sobject", operation, data, sobject_type="Account", **fields))[0]

    key = {"external_id_field": "Ext__c", "external_id_value": f"{sf.tag}/../a b?#é.json"}
    payload = {"Name": "{{event.data}}", "Ext__c": key["external_id_value"]}
    first, second = [await do("upsert", name, payload=payload, **key) for name in (sf.tag, f"{sf.tag} 2")]
    assert (first["created"], second["created"], second["id"]) == (True, False, first["id"])
    assert await do("update", record_id=first["id"], payload={"Id": first["id"], "NumberOfEmployees": 3}) == {}
    found = await do("get_by_external_id", fields="Name, NumberOfEmployees", **key)
    assert (found["Name"], found["NumberOfEmployees"]) == (f"{sf.tag} 2", 3)
    id = (await do("create", {"Name": sf.tag}, payload={"from_event": True}))["id"]
    assert (await do("get", record_id=id))["Name"] == sf.tag
    assert [await do("delete", record_id=id) for _ in range(2)] == [{}, {}]
    period = {
        edge: time.strftime("%FT%TZ", time.gmtime(time.time() + shift))
        for edge, shift in [("start", -600), ("end", 120)]
    }
    assert id in [record["id"] for record in await do("get_deleted", **period)]
    with pytest.raises(Failed, match="404"):
        await do("get", record_id=id)
    with pytest.raises(Failed, match="not a Salesforce id"):
        await do("delete", "../User/005000000000001", record_id="{{event.data}}")


async def test_an_ambiguous_external_id_is_explained(org, fake):
    await fake.accounts([{"Name": "a", "Ext__c": "1"}] * 2)
    with pytest.raises(Failed, match="more than one record has this external id"):
        await fake.run(
            "restapi_sobject", "upsert", {"Name": "b"}, external_id_field="Ext__c", external_id_value="1", **FROM_EVENT
        )


async def test_tasks_share_a_login_and_renew_it_once(org, fake):
    query = fake.task("restapi_query", query="SELECT Id FROM Account")
    async with through(fake.task("restapi_sobject", "create", allow_duplicate_save=True, **FROM_EVENT), query) as send:
        org.expire_tokens()
        await asyncio.gather(*(send({"Name": "a"}) for _ in range(20)))
    assert (org.logins, len(org.data.records)) == (2, 20)
    assert org.calls[0].headers["Sforce-Duplicate-Rule-Header"] == "allowSave=true"


async def test_a_wrong_secret_holds_back_readiness_and_stays_hidden(org, fake, logs):
    org.SECRET = "another"
    async with running(
        [{"feed": {"name": "in"}}, fake.task("restapi_query", name="q", query="x")], ready=False
    ) as flow:
        await eventually(lambda: "invalid client credentials" in str(logs))
        assert flow.worker.obstacles()
    assert "consumer-secret" not in str(logs)


async def test_rate_limits_back_off(org, fake, logs):
    org.faults = [(403, "REQUEST_LIMIT_EXCEEDED"), (429, "")]
    await fake.run("restapi_sobject", "create", {"Name": "a"}, **FROM_EVENT, **RETRY)
    assert [line["wait"] == "1.00s" for line in logs if line["event"] == "Retrying"] == [False, True]
    assert len(org.data.records) == 1


@pytest.mark.parametrize("fault", ["lose the answer", (502, "")])
@pytest.mark.parametrize(
    ("kind", "operation"),
    [
        ("restapi_sobject", "create"),
        ("restapi_composite", "create"),
        ("restapi_composite", "tree"),
        ("bulkapi_query_job", "create"),
    ],
)
async def test_a_call_that_could_act_twice_is_not_retried(org, fake, fault, kind, operation):
    org.faults = [fault]
    fields = {"query": "SELECT Id FROM Account"} if "bulk" in kind else FROM_EVENT
    with pytest.raises(Failed, match="may have taken effect"):
        await fake.run(kind, operation, {"Name": "a"}, **fields, **RETRY)
    assert len(org.calls) == 1


async def test_collections_are_split_and_keep_their_order(sf):
    names = [f"{sf.tag} {n:03}" for n in range(450)]
    ids = await sf.accounts([{"Name": name} for name in names])
    await sf.run("restapi_composite", "update", [{"Id": id, "NumberOfEmployees": 1} for id in ids], **FROM_EVENT)
    wanted = {"sobject_type": "Account", "ids": "{{event.data}}", "fields": ["Name", "NumberOfEmployees"]}
    (found,) = await sf.run("restapi_composite", "get", ids * 5, **wanted)
    assert [(record["Name"], record["NumberOfEmployees"]) for record in found] == [(name, 1) for name in names] * 5
    await sf.run("restapi_composite", "delete", ids, ids="{{event.data}}")
    assert await sf.found() == []


async def test_mixed_types_and_trees_keep_to_the_limits(org, fake):
    contact = {"attributes": {"type": "Contact"}, "LastName": "b"}
    await fake.run("restapi_composite", "create", [{"Name": "a"}, contact] * 20, **FROM_EVENT)
    assert len(org.calls) == 4
    (result,) = await fake.run(
        "restapi_composite", "tree", [{"Name": "a", "Contacts": {"records": [contact] * 69}}] * 5, **FROM_EVENT
    )
    assert (len({item["referenceId"] for item in result["results"]}), len(org.calls)) == (350, 7)
    with pytest.raises(Failed, match=r"1 of 1 calls were rolled back.*REQUIRED_FIELD_MISSING"):
        await fake.run("restapi_composite", "tree", [{"Name": ""}], **FROM_EVENT)


async def test_failed_records_fail_the_event_unless_partial_is_allowed(sf):
    records = [{"Name": sf.tag}, {"Description": "has no name"}]
    with pytest.raises(Failed, match="2 of 2 records failed; record 1: REQUIRED_FIELD_MISSING"):
        await sf.run("restapi_composite", "create", records, all_or_none=True, **FROM_EVENT)
    with pytest.raises(Failed, match="only within one call"):
        await sf.run("restapi_composite", "create", records * 101, all_or_none=True, **FROM_EVENT)
    assert await sf.found() == []
    with pytest.raises(Failed, match="1 of 2 records failed"):
        await sf.run("restapi_composite", "create", records, **FROM_EVENT)
    (results,) = await sf.run("restapi_composite", "create", records, allow_partial=True, **FROM_EVENT)
    assert [result["success"] for result in results] == [True, False]


async def test_a_retry_sends_only_the_records_that_were_not_saved(org, fake):
    org.faults, org.data.locked = [None, (503, "SERVER_UNAVAILABLE")], {"a 250"}
    (results,) = await fake.run(
        "restapi_composite", "create", [{"Name": f"a {n}"} for n in range(450)], **FROM_EVENT, **RETRY
    )
    assert [org.data.records[result["id"]]["Name"] for result in results] == [f"a {n}" for n in range(450)]
    assert len(org.data.records) == 450


async def test_every_page_of_a_query_comes_once(org, fake):
    for n in range(4500):
        org.data.save("Account", {"Name": str(n)})
    org.faults = [None, (500, "UNKNOWN_EXCEPTION")]
    pages = await fake.run("restapi_query", query="SELECT Name FROM Account", **RETRY)
    assert [(len(page["records"]), sorted(page)) for page in pages] == [
        (n, ["done", "records", "totalSize"]) for n in (2000, 2000, 500)
    ]


@pytest.mark.parametrize("count", [0, 1, 2001])
async def test_into_holds_the_records_however_many_pages_there_are(org, fake, count):
    for n in range(count):
        org.data.save("Account", {"Name": str(n)})
    (data,) = await fake.run("restapi_query", data={}, query="SELECT Name FROM Account", into="found")
    assert [record["Name"] for record in data["found"]] == [str(n) for n in range(count)]


async def test_event_text_cannot_change_soql(sf):
    await sf.accounts([{"Name": sf.tag + HOSTILE}, {"Name": f"{sf.tag} other"}])
    name = "{{event.data}}"
    for condition, parameters in [
        (f"Name = '{name}'", {}),
        ("Name = :name", {"name": name}),
        ("Name IN :names", {"names": [name, "none"]}),
        ("Name LIKE :part", {"part": {"contains": name}}),
    ]:
        query = {"query": f"SELECT Name FROM Account WHERE {condition}", "parameters": parameters}
        (page,) = await sf.run("restapi_query", None, sf.tag + HOSTILE, **query)
        assert [record["Name"] for record in page["records"]] == [sf.tag + HOSTILE]
    assert (await sf.run("restapi_query", None, f"{sf.tag}%other", **query))[0]["records"] == []
    with pytest.raises(Failed, match="not in quotes"):
        await sf.run(
            "restapi_query", None, "1 OR Id != null", query=f"SELECT Id FROM Account WHERE NumberOfEmployees = {name}"
        )


@pytest.mark.parametrize(
    ("value", "written"),
    [
        (None, "null"),
        (1e-7, "0.0000001"),
        (Decimal("12345678901234567890.5"), "12345678901234567890.5"),
        ({"date": "2026-01-31"}, "2026-01-31"),
        ({"datetime": "2026-01-31T10:30:00.5+01:00"}, "2026-01-31T09:30:00Z"),
        ({"ends_with": "{5_%}"}, r"'%{5\_\%}'"),
        ({"date": "2026-01-31 OR"}, None),
        ([], None),
        ({"raw": "x"}, None),
    ],
)
def test_parameters_are_written_by_their_type(value, written):
    from flowgen.errors import PermanentError
    from flowgen.tasks.salesforce.languages import with_parameters

    query = "a = LAST_N_DAYS:7 AND b = ':v' AND c = "
    if written is None:
        with pytest.raises(PermanentError, match=r"parameters\.v"):
            with_parameters(f"{query}:v", {"v": value})
    else:
        assert with_parameters(f"{query}:v", {"v": value}) == query + written


async def test_event_text_cannot_change_sosl(fake):
    await fake.accounts([{"Name": f"O'Neil-{HOSTILE} Ltd"}, {"Name": "O'Neil-other"}])
    search = """FIND {"O'Neil-{{event.data}}*"} RETURNING Account(Name)"""
    assert await fake.run("restapi_search", None, HOSTILE, query=search) == [
        {"searchRecords": [{"Name": f"O'Neil-{HOSTILE} Ltd"}]}
    ]
    assert await fake.run("restapi_search", None, "*", query=search) == [{"searchRecords": []}]
    with pytest.raises(Failed, match="would change the search"):
        await fake.run("restapi_search", None, "a OR b", query="FIND { {{event.data}} }")


async def test_a_merge_keeps_event_text_out_of_the_xml(org, sf):
    master, other = await sf.accounts([{"Name": sf.tag, "Description": "old"}, {"Name": sf.tag}])
    name = f"{sf.tag}</Name><Description>x</Description>&"
    fields = {"sobject_type": "Account", "master_record_id": master, "record_ids_to_merge": [other]}
    merge = sf.task("soapapi_merge", master_field_overrides={"Name": "{{event.data}}", "Description": None}, **fields)
    async with through(merge) as send:
        org.expire_tokens()
        (event,) = await send(name)
        assert (event.id, event.data["merged_record_ids"]) == (master, [other])
        with pytest.raises(Failed, match="ENTITY_IS_DELETED"):
            await send(name)
    assert await sf.found("Name, Description") == [{"Name": name, "Description": None}]
    with pytest.raises(Failed, match="not the API name"):
        await sf.run("soapapi_merge", None, "Account</type>", **fields | {"sobject_type": "{{event.data}}"})


def export(salesforce, query, create=None, **fields):
    quick = {"wait": True, "poll_interval": "20ms"}
    results = salesforce.task("bulkapi_query_job", "get_results", job_id="{{event.id}}", **quick, **fields)
    return through(salesforce.task("bulkapi_query_job", "create", query=query, **(create or {})), results)


async def test_an_export_is_typed_from_the_description(sf):
    account = {"Name": f'{sf.tag};"x"', "Ext__c": "00123", "AnnualRevenue": 1500, "NumberOfEmployees": 3}
    (id,) = await sf.accounts([account | {"Description": "two\nlines"}])
    await sf.run("restapi_sobject", "create", sobject_type="Contact", payload={"LastName": "007", "AccountId": id})
    columns = ["LastName", *(f"Account.{name}" for name in (*account, "Description", "CreatedDate"))]
    query = f"SELECT {', '.join(columns)} FROM Contact WHERE AccountId = '{{{{event.data}}}}'"
    async with export(sf, query, {"column_delimiter": "semicolon", "line_ending": "crlf"}) as send:
        (event,), (empty,) = await send(id), await send("001000000000000AAA")
    assert list(event.data[0].values())[:-1] == ["007", *account.values(), "two\nlines"]
    assert event.payload.batch.schema.types[3:5] == [pyarrow.float64(), pyarrow.int64()]
    assert event.payload.batch.schema.types[-1] == pyarrow.timestamp("us", "UTC")
    assert (event.id[-2:], empty.data, empty.payload.batch.schema) == ("-0", [], event.payload.batch.schema)


@pytest.mark.parametrize("repeats_header", [True, False])
async def test_pages_are_pulled_under_backpressure_and_retried_alone(org, fake, repeats_header):
    org.repeats_header = repeats_header
    names = ["Description", None, *map(str, range(998))]
    await fake.accounts([{"Name": "a", "Description": name} for name in names])
    async with export(fake, "SELECT Description FROM Account", batch_size=10, **RETRY) as send:
        gate = send.flow["sink"].stall()
        sent = asyncio.create_task(send())
        await eventually(lambda: send.flow.stats("t1").emitted == 66)
        assert sum(call.path.endswith("/results") for call in org.calls) == 66
        org.faults = ["lose the answer", (500, "")]
        gate.set()
        assert [row["Description"] for event in await sent for row in event.data] == names


async def test_a_number_that_a_float_cannot_hold_needs_decimals(org, fake):
    org.data.save("Account", {"Name": "a", "AnnualRevenue": "1234567890123456.79"})
    async with export(fake, "SELECT AnnualRevenue FROM Account") as send:
        with pytest.raises(Failed, match="numbers: decimal"):
            await send()
    async with export(fake, "SELECT AnnualRevenue FROM Account", numbers="decimal") as send:
        assert (await send())[0].data == [{"AnnualRevenue": Decimal("1234567890123456.79")}]


async def test_a_job_is_aborted_and_deleted(org, fake):
    (job,) = await fake.run("bulkapi_query_job", "create", query="SELECT Id FROM Account")
    with pytest.raises(Failed, match="`wait: true` waits"):
        await fake.run("bulkapi_query_job", "get_results", job_id=job["id"])
    assert (await fake.run("bulkapi_query_job", "abort", job_id=job["id"]))[0]["state"] == "Aborted"
    with pytest.raises(Failed, match="ended as Aborted"):
        await fake.run("bulkapi_query_job", "get", job_id=job["id"], wait=True)
    assert await fake.run("bulkapi_query_job", "delete", job_id=job["id"]) == [{"job_id": job["id"], "deleted": True}]


async def test_example_bulk_export(org, fake, tmp_path, monkeypatch):
    monkeypatch.setenv("LAKE_URL", f"file://{tmp_path}")
    for n in range(100_000):
        org.data.save(
            "Account", {"Name": f"Account {n}", "NumberOfEmployees": n, "CreatedDate": "2026-01-31T09:30:00.000Z"}
        )
    flow = example("salesforce/bulk_export.yaml", job=fake.login | {"poll_interval": "10ms"}, rows=fake.login)
    async with running(flow) as started:
        assert await started.finished
    files = pyarrow.dataset.dataset(tmp_path / "accounts")
    assert (len(files.files), sorted(files.to_table()["NumberOfEmployees"].to_pylist())) == (10, list(range(100_000)))


async def test_example_bigquery_to_upsert(sf, dataset):
    dataset.create("customers", id="STRING", name="STRING", revenue="NUMERIC")
    values = ", ".join(f"('{sf.tag}-{n}', '{sf.tag} {n}', {n})" for n in range(1000))
    dataset.rows(f"INSERT INTO $customers (id, name, revenue) VALUES {values}")
    changes = {"customers": dataset.fields | {"default_dataset": dataset.name}, "accounts": sf.login}
    for _ in range(2):
        async with running(example("salesforce/upsert_from_bigquery.yaml", **changes)) as flow:
            assert await flow.finished
    assert sorted(record["AnnualRevenue"] for record in await sf.found("AnnualRevenue")) == list(range(1000))


async def test_example_duplicates(org, fake, logs):
    flow = example("salesforce/duplicates.yaml", **dict.fromkeys(("save", "same_name", "merge", "search"), fake.login))
    await fake.accounts([{"Name": "Acme"}])
    async with running(flow, ready=False) as started:
        assert await started.finished, logs
    assert [record["Ext__c"] for record in org.data.of("Account")] == ["acme"]
    assert "searchRecords" in str(logs)


def test_lint_finds_mistakes(tmp_path):
    (tmp_path / "flow.yaml").write_text("""
flow:
  tasks:
    - generate: {name: a, count: 1}
    - salesforce_restapi_query: {name: b, credentials_path: x, query: "WHERE N = :nme", parameters: {name: 1}}
    - salesforce_restapi_search: {name: c, credentials_path: x, query: "FIND {{{event.data.x}}}"}
    - salesforce_restapi_sobject: {name: d, credentials_path: x, operation: update, sobject_type: A}
    - salesforce_pubsubapi_publish: {name: e, credentials_path: x, topic: /event/A, payload: {}, endpoint: "http://a"}
""")
    printed = (result := flowgen("lint", tmp_path)).stdout + result.stderr
    for part in ("Did you mean 'name'", "three braces", "needs record_id and payload", "https://"):
        assert part in printed
