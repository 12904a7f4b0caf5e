"""A stateful Salesforce org on loopback, held to the documented limits. This file has its HTTP APIs."""

import contextlib
import csv
import io
import itertools
import json
import re
import secrets
import time
from urllib.parse import unquote
from xml.etree import ElementTree

import jwt
from aiohttp import web

from tests.salesforce.fake_bus import Bus
from tests.salesforce.fake_data import FIELDS, PREFIXES, Data, Fault
from tests.support.servers import free_port
from tests.support.web import answering

ROOT = "/services/data/v68.0"
DELIMITERS = {"COMMA": ",", "TAB": "\t", "SEMICOLON": ";", "PIPE": "|", "CARET": "^", "BACKQUOTE": "`"}
API = "{urn:partner.soap.sforce.com}"


class Org:
    """`faults` has an entry for each coming API call: None, a status with an error code, or "lose the answer"."""

    ID = "00D000000000001"
    SECRET = "consumer-secret"
    USER = "etl@example.com"

    def __init__(self):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.data = Data()
        self.bus = Bus(self)
        self.tokens = set()
        self.logins = 0
        self.public_key = None  # that of the app's certificate
        self.audience = "https://login.salesforce.com"
        self.assertions = []
        self.calls = []
        self.faults = []
        self.cursors = {}
        self.jobs = {}
        self.repeats_header = True
        self.login = {"client_id": "consumer", "client_secret": self.SECRET, "instance_url": self.url}
        self.endpoint = {"endpoint": f"http://127.0.0.1:{self.bus.port}"}

    @contextlib.asynccontextmanager
    async def serving(self):
        async with answering(self._answer, self.port, max_line_size=16_384):
            await self.bus.start()
            yield self
            await self.bus.stop()

    def expire_tokens(self):
        self.tokens.clear()
        self.bus.wake()

    async def _answer(self, request):
        if request.path == "/services/oauth2/token":
            return self._log_in(await request.post())
        body = await request.content.read()
        self.calls.append(request)
        if request.path == "/services/Soap/u/68.0":
            return self._merge(ElementTree.fromstring(body))
        try:
            if request.headers.get("Authorization", "").removeprefix("Bearer ") not in self.tokens:
                raise Fault("INVALID_SESSION_ID", "Session expired or invalid", 401)
            if isinstance(fault := self.faults.pop(0) if self.faults else None, tuple):
                raise Fault(fault[1], "as the test asked", fault[0])
            steps = [unquote(step) for step in request.rel_url.raw_path.removeprefix(ROOT).split("/")[1:]]
            answer = self._route(request.method, steps, request.query, json.loads(body or "null"))
            if fault == "lose the answer":
                request.transport.abort()
        except Fault as fault:
            errors = [{"errorCode": fault.code, "message": fault.message}]
            return web.json_response(
                errors, status=fault.status, headers={"Retry-After": "1"} if fault.status == 429 else {}
            )
        if answer is None:
            return web.Response(status=204)
        return answer if isinstance(answer, web.Response) else web.json_response(answer)

    def _log_in(self, form):
        self.logins += 1
        if form.get("grant_type") == "urn:ietf:params:oauth:grant-type:jwt-bearer":
            if reason := self._fault_of(form["assertion"]):
                return web.json_response({"error": "invalid_grant", "error_description": reason}, status=400)
        elif dict(form) != {"grant_type": "client_credentials", "client_id": "consumer", "client_secret": self.SECRET}:
            return web.json_response(
                {"error": "invalid_client", "error_description": "invalid client credentials"}, status=400
            )
        self.tokens.add(token := f"{self.ID}!{secrets.token_hex(8)}")
        identity = f"{self.url}/id/{self.ID}/005000000000001"
        return web.json_response({"access_token": token, "instance_url": self.url, "id": identity})

    def _fault_of(self, assertion):
        self.assertions.append(assertion)
        try:
            claims = jwt.decode(assertion, self.public_key, ["RS256"], audience=self.audience)
        except jwt.InvalidAudienceError:
            return "audience is invalid"
        except jwt.InvalidTokenError:
            return f"invalid assertion {assertion}"  # as a proxy's error page may quote it
        if claims["iss"] != "consumer":
            return "client identifier invalid"
        if claims["exp"] > time.time() + 180:
            return "expired authorization code"
        return None if claims["sub"] == self.USER else "user hasn't approved this consumer"

    def _route(self, method, steps, query, body):
        data = self.data
        match method, *steps:
            case "GET", "sobjects", kind, "describe":
                link = {"relationshipName": "Account", "referenceTo": ["Account"]}
                fields = ({"Id": "id"} | FIELDS[kind]).items()
                return {
                    "fields": [{"name": name, "type": of} | (link if of == "reference" else {}) for name, of in fields]
                }
            case "GET", "sobjects", kind, "deleted":
                return {"deletedRecords": [{"id": id, "deletedDate": query["start"]} for id in data.deleted]}
            case "POST", "sobjects", kind:
                return data.save(kind, body)
            case "GET", "sobjects", kind, *named:
                record = data.get(named[0] if len(named) == 1 else data.by_external_id(kind, *named))
                wanted = query["fields"].split(",") if "fields" in query else record
                return {"attributes": {"type": kind}, "Id": record["Id"]} | {name: record.get(name) for name in wanted}
            case "PATCH", "sobjects", kind, id:
                data.save(kind, body, id)
            case "PATCH", "sobjects", kind, field, value:
                if field in body:
                    raise Fault("INVALID_FIELD", f"The {field} field should not be specified in the sobject data.")
                return data.upsert(kind, field, value, body)
            case "DELETE", "sobjects", kind, id:
                data.delete(id)
            case "GET", "query" | "queryAll" as operation:
                return self._page(data.query(query["q"], operation == "queryAll")[2], 0)
            case "GET", "query", locator:
                return self._page(*self.cursors[locator])
            case "GET", "search":
                return {"searchRecords": data.search(query["q"])}
            case "GET", "tooling", "query":
                return self._page(data.query(query["q"])[2], 0)
            case _, "tooling", "sobjects", kind, *id:
                if not id and any(one["DeveloperName"] == body["FullName"] for one in data.of(kind)):
                    raise Fault("DUPLICATE_DEVELOPER_NAME", "That name is taken.")
                return data.save(kind, {"DeveloperName": body["FullName"], "Metadata": body["Metadata"]}, *id)
            case "POST", "composite", "tree", kind:
                return self._tree(body["records"])
            case _, "composite", "sobjects", *rest:
                return self._collection(method, rest, query, body)
            case _, "jobs", "query", *rest:
                return self._bulk(method, rest, query, body)
            case _:
                raise Fault("NOT_FOUND", "The requested resource does not exist", 404)
        return None

    def _page(self, rows, start):
        page = {"totalSize": len(rows), "done": start + 2000 >= len(rows), "records": rows[start : start + 2000]}
        if not page["done"]:
            self.cursors[locator := f"{self.data.new_id('01g')}-{start + 2000}"] = (rows, start + 2000)
            page["nextRecordsUrl"] = f"{ROOT}/query/{locator}"
        return page

    def _collection(self, method, rest, query, body):
        data = self.data
        if method == "POST" and rest:
            _at_most(2000, body["ids"])
            return [
                (one := data.records.get(id)) and {name: one.get(name) for name in body["fields"]} for id in body["ids"]
            ]
        items = query["ids"].split(",") if method == "DELETE" else body["records"]
        kinds = [item[:3] if method == "DELETE" else item["attributes"]["type"] for item in items]
        _at_most(200, items)
        _at_most(10, list(itertools.groupby(kinds)))
        before, results = (dict(data.records), dict(data.deleted)), []
        for kind, item in zip(kinds, items, strict=True):
            try:
                if method == "DELETE":
                    results.append(data.delete(item))
                elif rest:
                    results.append(data.upsert(kind, rest[1], item[rest[1]], item))
                else:
                    results.append(data.save(kind, item, item.pop("Id") if method == "PATCH" else None))
            except Fault as fault:
                results.append(fault.as_result(item if method == "DELETE" else None))
        if (query.get("allOrNone") == "true" or (body and body["allOrNone"])) and not all(
            one["success"] for one in results
        ):
            data.records, data.deleted = before
            undone = Fault("ALL_OR_NONE_OPERATION_ROLLED_BACK", "Record rolled back").as_result()
            return [undone if result["success"] else result for result in results]
        return results

    def _tree(self, roots):
        before, results, pending = dict(self.data.records), [], [(root, {}) for root in roots]
        for record, link in pending:
            children, reference = (
                record.pop("Contacts", {"records": []})["records"],
                record["attributes"]["referenceId"],
            )
            try:
                id = self.data.save(record["attributes"]["type"], record | link)["id"]
                _at_most(200, pending)
            except Fault as fault:
                self.data.records = before
                failed = {"referenceId": reference, "errors": fault.as_result()["errors"]}
                return web.json_response({"hasErrors": True, "results": [failed]}, status=400)
            results.append({"referenceId": reference, "id": id})
            pending += [(child, {"AccountId": id}) for child in children]
        return {"hasErrors": False, "results": results}

    def _bulk(self, method, rest, query, body):
        """A job moves on by one state each time that it is looked at."""
        if method == "POST":
            kind, columns, rows = self.data.query(body.pop("query"), body["operation"] == "queryAll")
            job = {
                "id": self.data.new_id("750"),
                "object": kind,
                "state": "UploadComplete",
                "columnDelimiter": "COMMA",
            } | body
            self.jobs[job["id"]] = (job, columns, rows)
            return job
        if rest[0] not in self.jobs:
            raise Fault("NOT_FOUND", "The requested resource does not exist", 404)
        job, columns, rows = self.jobs[rest[0]]
        if method == "DELETE":
            del self.jobs[rest[0]]
            return None
        if len(rest) == 1:
            following = {"UploadComplete": "InProgress", "InProgress": "JobComplete"}.get(job["state"], job["state"])
            job["state"] = body["state"] if body else following
            return job
        if job["state"] != "JobComplete":
            raise Fault("JOB_NOT_COMPLETE", "can only download query results of a completed job", 412)
        start = int(query.get("locator", "0"), 16)
        page = rows[start : start + int(query["maxRecords"])]
        ending = "\r\n" if job.get("lineEnding") == "CRLF" else "\n"
        writer = csv.writer(
            text := io.StringIO(), delimiter=DELIMITERS[job["columnDelimiter"]], quoting=1, lineterminator=ending
        )
        writer.writerows([columns] * (self.repeats_header or not start) + [row.values() for row in page])
        locator = f"{start + len(page):x}" if start + len(page) < len(rows) else "null"
        return web.Response(
            text=text.getvalue(), headers={"Sforce-Locator": locator, "Sforce-NumberOfRecords": str(len(page))}
        )

    def _merge(self, envelope):
        if envelope.findtext(f".//{API}sessionId") not in self.tokens:
            fault = "<faultcode>sf:INVALID_SESSION_ID</faultcode><faultstring>Invalid Session ID</faultstring>"
            return web.Response(status=500, text=f"<Envelope><Body><Fault>{fault}</Fault></Body></Envelope>")
        parts = [(re.sub(r"\{.*\}", "", part.tag), part.text) for part in envelope.find(f".//{API}masterRecord")]
        fields = dict((text, None) if name == "fieldsToNull" else (name, text) for name, text in parts)
        others = [part.text for part in envelope.iter(f"{API}recordToMergeIds")]
        try:
            kind, master = fields.pop("type"), fields.pop("Id")
            assert all(self.data.get(id)["Id"][:3] == PREFIXES[kind] for id in others)
            self.data.save(kind, fields, master)
            moved = [contact for contact in self.data.of("Contact") if contact.get("AccountId") in others]
            result = "".join(f"<mergedRecordIds>{self.data.delete(id)['id']}</mergedRecordIds>" for id in others)
            result += "<success>true</success>"
            for contact in moved:
                contact["AccountId"] = master
                result += f"<updatedRelatedIds>{contact['Id']}</updatedRelatedIds>"
        except Fault as fault:
            result = f"<errors><message>{fault.message}</message><statusCode>{fault.code}</statusCode></errors>"
            result += "<success>false</success>"
        body = f"<Body><mergeResponse><result>{result}</result></mergeResponse></Body>"
        return web.Response(text=f'<Envelope xmlns="{API[1:-1]}">{body}</Envelope>')


def _at_most(limit, items):
    if len(items) > limit:
        raise Fault("EXCEEDED_ID_LIMIT", f"record limit reached. cannot submit more than {limit} in this call")
