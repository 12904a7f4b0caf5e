"""The `schema_registry` field of both tasks."""

import re
from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import AfterValidator

from flowgen.api import Checking, FieldPath, Finding
from flowgen.errors import PermanentError
from flowgen.settings import POSITIVE, Duration, ResourceRef, Settings, TextOrResource, option, required

_URL = re.compile(r"https?://(?:[\w.-]+|\[[0-9A-Fa-f:.]+\])(?::(\d{1,5}))?(?:/[^?#]*)?")


def _urls(text: str) -> str:
    urls = text.replace(",", " ").split()
    matches = [_URL.fullmatch(url) for url in urls]
    if not urls or not all(match and int(match[1] or 80) < 65536 for match in matches):
        raise ValueError("must be an http or https URL, or several with commas between, and with no login or query")
    return ",".join(url.rstrip("/") for url in urls)


def _version(text: str) -> str:
    if not re.fullmatch(r"latest|[1-9][0-9]{0,8}", text):
        raise ValueError("must be `latest` or a version's number")
    return text


class RegistrySettings(Settings):
    url: Annotated[str, AfterValidator(_urls)] = required("The registry, or several of its nodes with commas between.")
    credentials_path: str | None = option(
        None, "A JSON file with `basic_auth`, `bearer_auth` or `oauth2_client_credentials`, and `ssl`.", min_length=1
    )
    timeout: Annotated[Duration, POSITIVE] = option("10s", "The longest wait for one answer, before asking again.")


class ReadingRegistry(RegistrySettings):
    """The Confluent Schema Registry that holds the schemas of the records."""

    value: bool = option(True, "Decode values.")
    key: bool = option(False, "Decode keys, into `meta.key`.")
    allow_unframed: bool = option(False, "Read what has no schema id as if there were no registry; else it fails.")
    validate_json: bool = option(False, "Fail a record that breaks its JSON Schema.")


class Reference(Settings):
    """A registered schema that this one uses."""

    name: str = required("The Avro type's full name, or the URL in the JSON Schema's `$ref`.", min_length=1)
    subject: str = required("The subject that it is registered under.", min_length=1)
    version: int = required("Its version there.", ge=1)


class Encoding(Settings):
    """Which schema is written with. Unless told, Avro data keeps its own, and other data takes the subject's latest."""

    format: Literal["avro", "json", "plain"] = option(
        "avro", "The language of `schema`: Avro or JSON Schema. `plain` writes without the registry."
    )
    own_schema: TextOrResource | None = option(None, "The schema to write with.", alias="schema")
    references: list[Reference] = option([], "The registered schemas that `schema` uses.")
    auto_register: bool = option(True, "Register a schema that the subject lacks; else it must be there.")
    version: Annotated[str, AfterValidator(_version)] | None = option(
        None, "Write with this version of the subject: a number, or `latest`."
    )
    subject_naming: Literal["topic", "record", "topic_record"] = option(
        "topic", "The subject is `<topic>-value` or `<topic>-key`, the record's name, or `<topic>-<record's name>`."
    )
    subject: str | None = option(None, "The subject, whatever the topic and the record.", min_length=1)

    def check(self, checking: Checking, place: FieldPath) -> Iterator[Finding]:
        if self.format == "plain":
            for name in sorted(self.model_fields_set - {"format"}):
                yield Finding("has no effect with format: plain", (*place, name.removeprefix("own_")), warning=True)
            return
        if self.own_schema is not None and self.version is not None:
            yield Finding("set schema or version, not both", (*place, "version"))
        if self.references and self.own_schema is None:
            yield Finding("needs the schema that uses them", (*place, "references"))
        if self.subject is not None and self.subject_naming != "topic":
            yield Finding("set subject or subject_naming, not both", (*place, "subject"))
        elif self.version is not None and self.subject_naming != "topic":
            yield Finding("a version has no record's name until it is fetched; set subject", (*place, "subject_naming"))
        text = checking.text_of(self.own_schema)
        if text is not None and not self.references:
            from flowgen.tasks.kafka.registry import parsing

            try:
                parsing.check(self.format.upper(), text)
            except PermanentError as error:
                resource = self.own_schema.resource if isinstance(self.own_schema, ResourceRef) else None
                yield Finding(str(error), (*place, "schema"), resource=resource)


class WritingRegistry(RegistrySettings):
    """The Confluent Schema Registry that the records' schemas are kept in."""

    value: Encoding = option({}, "How values are written.")
    key: Encoding | None = option(None, "How `message_key` is written; unset, without the registry.")
