"""Loads flow files, Flow manifests and the app config, and places every problem at its file and line."""

import base64
import contextlib
import copy
import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from flowgen.api import FieldPath, Finding
from flowgen.errors import did_you_mean
from flowgen.flows.app_config import PER_FLOW_KEYS, AppConfig, environment_overrides, merged
from flowgen.flows.checking import CheckedFlow, check_flow
from flowgen.flows.documents import Document, UnreadableFile, parse_documents, read_documents
from flowgen.flows.finding_files import FlowFile, find_files, is_test_file, may_hold_a_flow
from flowgen.flows.pod_disks import disk_findings
from flowgen.flows.replicas import replica_warnings
from flowgen.flows.resource import API_VERSION, KIND, FlowSpec, WorkerSettings
from flowgen.flows.validation import validate
from flowgen.store.resources import DirectoryResources, bundled_text, resource_text


@dataclass(frozen=True)
class Diagnostic:
    file: str
    message: str
    line: int | None = None
    column: int | None = None
    warning: bool = False

    @property
    def place(self) -> str:
        return ":".join(str(part) for part in (self.file, self.line, self.column) if part)

    def __str__(self) -> str:
        return f"{self.place}: {'warning' if self.warning else 'error'}: {self.message}"


@dataclass
class LoadedFlow:
    file: Path
    identity: str
    name: str
    checked: CheckedFlow
    app: AppConfig  # with a Flow's own `config`
    incarnation: str = ""
    bundled_resources: dict[str, str | bytes] = field(default_factory=dict)
    resources: Path | None = None  # the folder that it was checked with

    def claims(self) -> list[str]:
        """What no other flow of the same worker may have."""
        routes = [f"{route} on {source.listener}" for source in self.checked.sources() if (route := source.route())]
        return [f"the identity '{self.identity}'", *routes]


class Loader:
    """Collects the flows that are sound in `flows`, and what is wrong with the rest in `diagnostics`.

    With `env` the flows are ready to run. Without it they are only checked, and `{{env.X}}` may name anything.
    """

    def __init__(
        self, config: Path | None = None, resources: Path | None = None, env: Mapping[str, str] | None = None
    ) -> None:
        self.flows: list[LoadedFlow] = []
        self.diagnostics: list[Diagnostic] = []
        self.flows_seen = 0
        self.shares_a_process = env is not None  # whether the flows must agree on their listeners and store
        self.is_for_a_pod = False  # whether a flow file is about to become a Flow
        self._env = env
        self._stored_resources: Mapping[str, bytes] | None = None  # None: NATS has not been read
        self._not_in_folder: set[str] = set()
        self._is_from_nats = False
        self._from_manifests: dict[str, Any] = {}
        self._config = Document({})
        self._config_file = config or Path("the environment")
        if config and (documents := self._read(config)):
            self._config = documents[0]
        raw = self._config.value
        raw = merged(raw, environment_overrides(env or {})) if isinstance(raw, dict) else raw
        validated = validate(AppConfig, raw, env=env)
        self._place(validated.findings, self._config_file, self._config)
        self._overrides: dict[str, Any] = validated.raw if validated.value else {}
        self.app = validated.value or AppConfig()
        folder = self.app.resources.path
        self.resources = resources or (Path(folder) if folder and "{{" not in folder else None)
        self._folder = self.resources  # for the file that is being loaded
        if self.resources and not self.resources.is_dir():
            self.diagnostics.append(Diagnostic(str(self.resources), "there is no such folder of resources"))

    @property
    def ok(self) -> bool:
        return all(diagnostic.warning for diagnostic in self.diagnostics)

    def load(self, paths: Iterable[Path], among_other_files: bool = False) -> None:
        """With `among_other_files`, a file that could not be a flow need not be valid YAML."""
        files: dict[Path, FlowFile] = {}
        for path in paths:
            try:
                for file in find_files(path):
                    if not among_other_files or may_hold_a_flow(file.path):
                        files.setdefault(file.path.absolute(), file)
            except (OSError, ValueError) as error:
                self.diagnostics.append(Diagnostic(str(path), f"cannot list the flow files: {error}"))
        contents = [(file, self._read(file.path)) for file in files.values()]
        objects = [document.value for _, documents in contents for document in documents]
        config_maps = [value for value in objects if isinstance(value, dict) and value.get("kind") == "ConfigMap"]
        for file, documents in contents:
            self._folder = self.resources_for(file.path)
            self._load_file(file, documents, config_maps)
        self._folder = self.resources

    def resources_for(self, file: Path) -> Path | None:
        """The folder that was named, or else `resources` beside the file or in the working directory."""
        if self.resources or self.app.resources.path or self.app.resources.stored:
            return self.resources
        return next(filter(os.path.isdir, (file.parent / "resources", Path("resources"))), None)

    def check_together(self) -> None:
        """Finds what keeps these flows from sharing one worker, and drops the later of two that clash."""
        owners: dict[str, LoadedFlow] = {}
        for flow in list(self.flows):
            for claim in flow.claims():
                if (owner := owners.setdefault(claim, flow)) is not flow:
                    self.diagnostics.append(Diagnostic(str(flow.file), f"{claim} already belongs to {owner.file}"))
                    self.flows.remove(flow)
                    break
        if self._from_manifests:
            self.app = (
                validate(AppConfig, merged(self._from_manifests, self._overrides), env=self._env).value or self.app
            )

    def fresh(self) -> "Loader":
        """A loader with the same app config, and nothing loaded."""
        loader = copy.copy(self)
        loader.flows, loader.diagnostics = [], []
        return loader

    def load_stored(
        self, key: str, identity: str, content: bytes, resources: Mapping[str, bytes]
    ) -> tuple[LoadedFlow | None, set[str]]:
        """A flow from NATS if it is sound, and the keys that it looked for among the `resources` from there."""
        self._stored_resources, self._not_in_folder, self._is_from_nats = resources, set(), True
        try:
            documents = parse_documents(content)
        except UnreadableFile as error:
            self.diagnostics.append(Diagnostic(key, str(error), error.line, error.column))
        else:
            if len(documents) == 1:
                self.load_flow_file(FlowFile(Path(key), identity, named=True), documents[0])
            else:
                self.diagnostics.append(Diagnostic(key, f"a key holds one flow, and this has {len(documents)}"))
        return self.flows[-1] if self.ok else None, self._not_in_folder

    def load_flow_file(self, file: FlowFile, document: Document) -> None:
        self.flows_seen += 1
        value = document.value
        if not isinstance(value, dict) or "flow" not in value:
            keys = value if isinstance(value, dict) else ()
            typo = next((f" Is '{key}' a typo?" for key in keys if did_you_mean(key, ["flow"])), "")
            self._place(
                [Finding(f"a flow file has one top-level key, 'flow', with 'tasks' inside.{typo}")], file.path, document
            )
            return
        extra = [
            Finding(f"unknown top-level key '{key}'; only 'flow' belongs here", (key,))
            for key in value
            if key != "flow"
        ]
        checked = self._check(value["flow"], self.app, {})
        self._warn_of_yaml(file.path, document)
        self._place(extra, file.path, document)
        if checked.ok and self.is_for_a_pod:
            checked.problems += disk_findings(checked, WorkerSettings())
        self._place(checked.problems, file.path, document, ("flow",))
        if checked.ok and checked.settings and not extra:
            name = checked.settings.name or file.identity
            self.flows.append(LoadedFlow(file.path, file.identity, name, checked, self.app, resources=self._folder))

    def _load_file(self, file: FlowFile, documents: list[Document], config_maps: list[dict[str, Any]]) -> None:
        flow_files = []
        for document in documents:
            value = document.value if isinstance(document.value, dict) else {}
            if value.get("kind") == KIND or str(value.get("apiVersion")).startswith("flowgen.io/"):
                self._load_manifest(file, document, config_maps)
            elif is_test_file(file.path) and "tests" in value:  # named by a shell's *.yaml, say
                continue
            elif "apiVersion" not in value and (file.named or _resembles_a_flow(value)):
                flow_files.append(document)
        if len(flow_files) > 1:
            message = "a file holds one flow, since its path is the flow's identity; move this one to its own file"
            self._place([Finding(message)], file.path, flow_files[1])
        elif flow_files:
            self.load_flow_file(file, flow_files[0])
        elif file.named and not documents and all(found.file != str(file.path) for found in self.diagnostics):
            self.diagnostics.append(Diagnostic(str(file.path), "the file is empty"))

    def _load_manifest(self, file: FlowFile, document: Document, config_maps: list[dict[str, Any]]) -> None:
        self.flows_seen += 1
        manifest = document.value
        metadata, spec = (value if isinstance(value := manifest.get(key), dict) else {} for key in ("metadata", "spec"))
        findings = [
            Finding(f"{key} must be {wanted}", (key,))
            for key, wanted in (("apiVersion", API_VERSION), ("kind", KIND))
            if manifest.get(key) != wanted
        ]
        if not metadata.get("name"):
            findings.append(Finding("metadata.name is required", ("metadata",)))
        # `flow` is checked below, where its problems come with those of its tasks.
        validated = validate(FlowSpec, {**spec, "flow": {"tasks": [None]}}, ("spec",))
        findings += validated.findings
        own = validated.raw.get("config", {}) if validated.value else {}
        config = validate(AppConfig, merged(own, self._overrides), ("spec", "config"), self._env)
        findings += config.findings + self._share_config(own)
        app = config.value or self.app
        bundled = _bundled_resources(validated.raw if validated.value else {}, config_maps)
        checked = self._check(spec.get("flow"), app, bundled)
        if checked.ok and validated.value and validated.value.replicas > 1:
            checked.problems += replica_warnings(checked, validated.value.replicas)
        if checked.ok and validated.value and not self.shares_a_process:  # it is being checked, not run here
            checked.problems += disk_findings(checked, validated.value.worker)
        if checked.ok and validated.value and validated.value.run_as == "Job":
            from flowgen.flows.jobs import job_findings

            checked.problems += job_findings(checked, config.value or app, validated.value.replicas)
        self._warn_of_yaml(file.path, document)
        self._place(findings, file.path, document)
        self._place(checked.problems, file.path, document, ("spec", "flow"))
        if checked.ok and checked.settings and validated.value and all(finding.warning for finding in findings):
            identity = validated.value.state_id or f"{metadata.get('namespace') or 'default'}/{metadata['name']}"
            name = checked.settings.name or str(metadata["name"])
            self.flows.append(
                LoadedFlow(file.path, identity, name, checked, app, str(metadata.get("uid", "")), bundled, self._folder)
            )

    def _share_config(self, own: dict[str, Any]) -> list[Finding]:
        """Flows that run in one process have one set of listeners and one store."""
        findings = []
        for key, value in own.items():
            if key in PER_FLOW_KEYS or not self.shares_a_process:
                continue
            if self._from_manifests.setdefault(key, value) != value and key not in self._overrides:
                message = f"another Flow sets '{key}' differently; run them apart, or settle it with --config"
                findings.append(Finding(message, ("spec", "config", key)))
        return findings

    def _check(self, raw: Any, app: AppConfig, bundled: dict[str, str | bytes]) -> CheckedFlow:
        if app.flows.allows_python or not (app.resources.stored or self._is_from_nats):
            return self._check_with_resources(raw, app, bundled)
        from flowgen.flows.trust import refused_resources, refused_tasks

        if self._is_from_nats and (refusals := list(refused_tasks(raw))):
            return CheckedFlow(raw, problems=refusals)
        checked = self._check_with_resources(raw, app, bundled)
        checked.problems += refused_resources(raw, self._not_in_folder if app.resources.stored else ())
        return checked

    def _check_with_resources(self, raw: Any, app: AppConfig, bundled: dict[str, str | bytes]) -> CheckedFlow:
        local = self._resource_reader(bundled)
        if not app.resources.stored:
            checked = check_flow(raw, app, local, self._env)
            checked.problems = [self._with_resources_hint(found) for found in checked.problems]
            return checked
        self._not_in_folder = set()

        def read(key: str) -> str | None:
            if local and (text := local(key)) is not None:
                return text
            self._not_in_folder.add(key)
            return resource_text(key, (self._stored_resources or {}).get(key))

        checked = check_flow(raw, app, read, self._env)
        if self._stored_resources is not None or not self._not_in_folder:
            return checked
        # Checking connects to nothing. The tasks find what is wrong with these resources when they start.
        blind = check_flow(raw, app, None, self._env)
        blind.problems = [found for found in blind.problems if not found.warning or found in checked.problems]
        if self._env is None:
            keys = ", ".join(f"'{key}'" for key in sorted(self._not_in_folder))
            blind.problems.append(Finding(f"resources were not checked, as {keys} must come from NATS", warning=True))
        return blind

    def _with_resources_hint(self, finding: Finding) -> Finding:
        if "there is no resource " not in finding.message and "no resources were given" not in finding.message:
            return finding
        hint = f"; looked in {self._folder}, and --resources names another folder"
        hint = hint if self._folder else "; name their folder with --resources"
        return dataclasses.replace(finding, message=finding.message + hint)

    def _warn_of_yaml(self, file: Path, document: Document) -> None:
        self.diagnostics += (Diagnostic(str(file), message, line, warning=True) for line, message in document.warnings)

    def _resource_reader(self, bundled: dict[str, str | bytes]) -> Callable[[str], str | None] | None:
        if self._folder is None:
            return (lambda key: bundled_text(key, bundled)) if bundled else None
        folder = DirectoryResources(self._folder)
        return lambda key: bundled_text(key, bundled) if key in bundled else folder.read(key)

    def _read(self, path: Path) -> list[Document]:
        try:
            return read_documents(path)
        except UnreadableFile as error:
            self.diagnostics.append(Diagnostic(str(path), str(error), error.line, error.column))
            return []

    def _place(self, findings: Iterable[Finding], file: Path, document: Document, root: FieldPath = ()) -> None:
        placed = []
        for finding in findings:
            place = document.place_of((*root, *finding.field))
            name, line, column = str(file), place.line, place.column or None
            if finding.resource and self._folder and (self._folder / finding.resource).is_file():
                name, line, column = str(self._folder / finding.resource), finding.line or 1, finding.column
            elif finding.line and place.text_line and not finding.resource:
                line, column = place.text_line + finding.line - 1, None
            placed.append(Diagnostic(name, finding.message, line, column, finding.warning))
        self.diagnostics += sorted(placed, key=lambda found: (found.file != str(file), found.file, found.line))


def _resembles_a_flow(value: dict[str, Any]) -> bool:
    """A folder may also hold schemas and config, which are passed over. A flow with a typo must not be."""
    nested = (inner for inner in value.values() if isinstance(inner, dict))
    return "flow" in value or any(isinstance(inner.get("tasks"), list) for inner in (value, *nested))


def _bundled_resources(spec: dict[str, Any], config_maps: list[dict[str, Any]]) -> dict[str, str | bytes]:
    return {
        f"{source.get('prefix') or ''}{key}": content
        for source in spec.get("resourcesFrom", ())
        for config_map in config_maps
        if isinstance(config_map.get("metadata"), dict) and config_map["metadata"].get("name") == source["configMap"]
        for key, content in _entries_of(config_map)
    }


def _entries_of(config_map: dict[str, Any]) -> Iterator[tuple[str, str | bytes]]:
    if isinstance(texts := config_map.get("data"), dict):
        yield from ((key, str(text)) for key, text in texts.items())
    if isinstance(encoded := config_map.get("binaryData"), dict):
        for key, text in encoded.items():
            with contextlib.suppress(ValueError):  # a task that needs it is told that it is missing
                yield key, base64.b64decode(str(text))
