"""Finds and reads test files, and the flows that they test."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from flowgen.api import FieldPath, Finding
from flowgen.errors import PermanentError
from flowgen.flows.documents import Document, UnreadableFile, read_documents
from flowgen.flows.finding_files import find_files, is_test_file
from flowgen.flows.loading import Diagnostic, LoadedFlow, Loader
from flowgen.flows.validation import validate
from flowgen.testing.model import Suite


class Unusable(PermanentError):
    def __init__(self, diagnostics: list[Diagnostic]) -> None:
        super().__init__("\n".join(f"{found.place}: {found.message}" for found in diagnostics if not found.warning))


@dataclass
class LoadedSuite:
    path: Path
    document: Document
    suite: Suite
    flow: LoadedFlow  # as lint sees it, so that a task that is replaced needs none of its variables
    resources: Path | None

    def place_of(self, field: FieldPath) -> str:
        return f"{self.path}:{self.document.place_of(field).line}"


def test_files(paths: list[Path]) -> Iterator[Path]:
    """Naming a flow names the tests beside it."""
    for path in paths:
        for file in find_files(path):
            if is_test_file(file.path):
                yield file.path
            elif file.named:
                beside = (file.path.with_suffix(f".test{suffix}") for suffix in (".yaml", ".yml"))
                if (found := next(filter(Path.exists, beside), None)) is None:
                    raise PermanentError(f"there is no {file.path.with_suffix('.test.yaml')}")
                yield found


def load(path: Path, config: Path | None, resources: Path | None) -> LoadedSuite:
    try:
        documents = read_documents(path)
    except UnreadableFile as error:
        raise Unusable([Diagnostic(str(path), str(error), error.line, error.column)]) from None
    if len(documents) != 1:
        raise Unusable(
            [Diagnostic(str(path), f"a test file has one document, with `tests`; this has {len(documents)}")]
        )
    validated = validate(Suite, documents[0].value)
    if errors := [_placed(finding, path, documents[0]) for finding in validated.findings if not finding.warning]:
        raise Unusable(errors)
    suite = validated.value
    assert suite is not None
    beside = [path.with_suffix("").with_suffix(suffix) for suffix in (path.suffix, ".yaml", ".yml", ".json")]
    file = path.parent / suite.flow_file if suite.flow_file else next(filter(Path.exists, beside), beside[0])
    if suite.resources or (resources is None and (path.parent / "resources").is_dir()):
        resources = path.parent / (suite.resources or "resources")
    loader = Loader(config, resources)
    loader.load([file])
    if not loader.ok:
        raise Unusable(loader.diagnostics)
    if len(loader.flows) != 1:
        raise Unusable([Diagnostic(str(file), f"a test needs one flow, and this has {len(loader.flows)}")])
    return LoadedSuite(path, documents[0], suite, loader.flows[0], loader.flows[0].resources)


def _placed(finding: Finding, path: Path, document: Document) -> Diagnostic:
    place = document.place_of(finding.field)
    return Diagnostic(str(path), finding.message, place.line, place.column or None)
