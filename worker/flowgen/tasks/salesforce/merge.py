"""salesforce_soapapi_merge: the one call that only the SOAP API has."""

import re
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from flowgen.api import TaskContext
from flowgen.errors import PermanentError, TransientError
from flowgen.events.event import Event
from flowgen.events.payloads import Json
from flowgen.events.templates import as_text, compile_value
from flowgen.tasks.salesforce.config import SalesforceMergeConfig
from flowgen.tasks.salesforce.inputs import Ids, Input, checked_name
from flowgen.tasks.salesforce.login import Session
from flowgen.tasks.salesforce.org import PASSING_CODES, VERSION, OrgTask, explained

_SOAP = "{http://schemas.xmlsoap.org/soap/envelope/}"
_API = "{urn:partner.soap.sforce.com}"
_SOBJECT = "{urn:sobject.partner.soap.sforce.com}"
_HEADERS = {"content-type": "text/xml; charset=utf-8", "accept": "text/xml", "soapaction": '""'}
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


class SalesforceMerge(OrgTask[SalesforceMergeConfig]):
    def __init__(self, config: SalesforceMergeConfig, context: TaskContext) -> None:
        super().__init__(config, context)
        self._type = Input(config.sobject_type, "sobject_type")
        self._master = Input(config.master_record_id, "master_record_id")
        self._others = Ids(config.record_ids_to_merge, "record_ids_to_merge")
        self._overrides = compile_value(config.master_field_overrides, "master_field_overrides")

    async def process(self, event: Event) -> Event:
        merge = self._merge(event)
        path = f"/services/Soap/u/{VERSION}"
        answer = await self.org.send("POST", path, None, _HEADERS, lambda session: self._envelope(session, merge), True)
        try:
            result = ElementTree.fromstring(answer.body).find(f".//{_API}result")
        except ElementTree.ParseError:
            result = None
        if result is None:
            raise PermanentError("Salesforce's answer has no result, so the merge may or may not have been made")
        if result.findtext(f"{_API}success") != "true":
            names = ("statusCode", "message")
            errors = [
                {name: error.findtext(_API + name) for name in names} for error in result.findall(f"{_API}errors")
            ]
            passing = errors and all(error["statusCode"] in PASSING_CODES for error in errors)
            raise (TransientError if passing else PermanentError)(f"Salesforce did not merge: {explained(errors)}")
        data: dict[str, Any] = {"success": True}
        for key, tag in (("merged_record_ids", "mergedRecordIds"), ("updated_related_ids", "updatedRelatedIds")):
            data[key] = [element.text for element in result.findall(_API + tag)]
        return self.output(event, Json(data), id=self._master.id(event))

    def _merge(self, event: Event) -> Element:
        others, overrides = self._others.of(event), self._overrides(event)
        if len(others) not in (1, 2):
            raise PermanentError(f"record_ids_to_merge must have one or two ids, but has {len(others)}")
        request = SubElement(merge := Element(f"{_API}merge"), f"{_API}request")
        master = SubElement(request, f"{_API}masterRecord")
        _add(master, f"{_SOBJECT}type", self._type.name(event))
        for name, value in overrides.items():
            if value is None:
                _add(master, f"{_SOBJECT}fieldsToNull", checked_name(name, "master_field_overrides"))
        _add(master, f"{_SOBJECT}Id", self._master.id(event))
        for name, value in overrides.items():
            if _NOT_IN_XML.search(text := as_text(value)):
                raise PermanentError(f"master_field_overrides.{name} has a control character, which XML cannot hold")
            if value is not None:
                _add(master, checked_name(name, "master_field_overrides"), text)
        for id in others:
            _add(request, f"{_API}recordToMergeIds", id)
        return merge

    def _envelope(self, session: Session, merge: Element) -> bytes:
        header = SubElement(envelope := Element(f"{_SOAP}Envelope"), f"{_SOAP}Header")
        _add(SubElement(header, f"{_API}SessionHeader"), f"{_API}sessionId", session.token)
        if self.config.allow_duplicate_save:
            rules = SubElement(header, f"{_API}DuplicateRuleHeader")
            for name, value in (("allowSave", "true"), ("includeRecordDetails", "false"), ("runAsCurrentUser", "true")):
                _add(rules, _API + name, value)
        SubElement(envelope, f"{_SOAP}Body").append(merge)
        content: bytes = ElementTree.tostring(envelope, "utf-8")
        return content.replace(b"\r", b"&#13;")  # a parser would turn a bare one into a line feed


def _add(parent: Element, tag: str, text: str) -> None:
    SubElement(parent, tag).text = text
