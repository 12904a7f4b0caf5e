"""`--state FILE`, the shorthand for a SQLite store."""

from pathlib import Path


def variables_for(file: Path) -> dict[str, str]:
    return {"APP_CACHE__ENABLED": "true", "APP_CACHE__TYPE": "sqlite", "APP_CACHE__PATH": str(file)}


def use_state_file(file: Path | None) -> None:
    """By variables, which win over the app config and a Flow's own `config`, and hold for each reload."""
    if file is not None:
        from flowgen.cli import env_files

        env_files.override(variables_for(file))
