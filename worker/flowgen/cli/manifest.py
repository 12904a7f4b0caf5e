"""`flowgen manifest`. The objects go to standard output, ready for kubectl, and all else to standard error."""

import re
from pathlib import Path

import typer
import yaml

from flowgen.cli.lint import show
from flowgen.errors import PermanentError
from flowgen.flows.documents import read_documents
from flowgen.flows.loading import Loader
from flowgen.flows.manifests import ship

# kubectl reads these as booleans and numbers, though PyYAML would leave them unquoted.
_MISREAD = re.compile(r"[yYnN]|[-+]?[\d.][\da-fA-FoOxX_.+-]*|.*[\x85\u2028\u2029].*", re.DOTALL)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = '"' if _MISREAD.fullmatch(text) else "|" if "\n" in text else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def manifest(path: Path, resources: Path | None) -> int:
    if path.is_dir() or "*" in str(path):
        raise PermanentError(f"{path} is not one file; name a flow file")
    loader = Loader(resources=resources)
    loader.is_for_a_pod = True
    loader.load([path])
    show(loader.diagnostics, err=True)
    if not loader.ok:
        return 1
    if any(isinstance(document.value, dict) and "apiVersion" in document.value for document in read_documents(path)):
        raise PermanentError(f"{path} already holds Kubernetes objects; apply it as it is")
    [flow] = loader.flows
    shipment = ship(flow, flow.resources)
    typer.echo(
        yaml.dump_all(shipment.objects, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120), nl=False
    )
    for note in shipment.notes:
        typer.echo(note, err=True)
    return 0
