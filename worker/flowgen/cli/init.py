"""`flowgen init`."""

import itertools
import shlex
from pathlib import Path

import typer

from flowgen.errors import PermanentError
from flowgen.flows.finding_files import is_test_file

TEMPLATES = Path(__file__).parent.parent / "templates"
_SCHEMA = "flow.schema.json"
_EDITOR_LINE = f"# yaml-language-server: $schema={_SCHEMA}\n"
_KEPT_OUT_OF_GIT = "credentials/\n*.env\n*.db\n*.db-*\n__pycache__/\n"


def init(folder: Path, name: str) -> int:
    from flowgen.cli.schema import schema_text

    templates = _templates()
    if name not in templates:
        raise PermanentError(f"there is no template named '{name}'. The templates are {', '.join(templates)}")
    template = templates[name]
    files = _files_of(template)
    try:
        if taken := [str(file) for file, content in files.items() if _holds_something_else(folder / file, content)]:
            raise PermanentError(
                f"{folder.absolute()} already has another {', '.join(taken)}. Nothing was written; name a new folder"
            )
        # A project may have its own, which then stay.
        files |= {Path(_SCHEMA): schema_text().encode(), Path(".gitignore"): _KEPT_OUT_OF_GIT.encode()}
        (folder / "resources").mkdir(parents=True, exist_ok=True)
        for file, content in files.items():
            if not (folder / file).exists():
                (folder / file).parent.mkdir(parents=True, exist_ok=True)
                (folder / file).write_bytes(content)
                typer.echo(f"Wrote {folder / file}")
    except OSError as error:
        raise PermanentError(f"cannot write {error.filename or folder}: {error.strerror}") from None
    typer.echo(f"\n{_introduction(template)}\n\nStart with its test, which needs no server:\n")
    if folder != Path():
        typer.echo(f"  cd {shlex.quote(str(folder))}")
    typer.echo("  flowgen test")
    return 0


def list_templates() -> int:
    templates = _templates()
    width = max(map(len, templates))
    for name, template in templates.items():
        typer.echo(f"{name:{width}}  {_introduction(template).splitlines()[0]}")
    return 0


def _templates() -> dict[str, Path]:
    return {folder.name: folder for folder in sorted(TEMPLATES.iterdir()) if _flows_of(folder)}


def _flows_of(template: Path) -> list[Path]:
    return [file for file in sorted(template.glob("*.yaml")) if not is_test_file(file)]


def _files_of(template: Path) -> dict[Path, bytes]:
    flows = _flows_of(template)
    return {
        file.relative_to(template): (_EDITOR_LINE.encode() if file in flows else b"") + file.read_bytes()
        for file in sorted(template.rglob("*"))
        if file.is_file() and "__pycache__" not in file.parts
    }


def _holds_something_else(file: Path, content: bytes) -> bool:
    return (file.exists() or file.is_symlink()) and not (file.is_file() and file.read_bytes() == content)


def _introduction(template: Path) -> str:
    """The comment at the top of its first flow, whose first line is a summary."""
    lines = _flows_of(template)[0].read_text().splitlines()
    return "\n".join(line[2:] for line in itertools.takewhile(lambda line: line.startswith("#"), lines))
