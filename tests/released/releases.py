"""The recordings in recorded/, one folder for each release. They are written by record.py, and never edited."""

import gzip
import json
from pathlib import Path

RECORDED = Path(__file__).parent / "recorded"


class Release:
    def __init__(self, name):
        self.name = name
        self.folder = RECORDED / name

    def read(self, file):
        content = (self.folder / file).read_bytes()
        return json.loads(gzip.decompress(content) if file.endswith(".gz") else content)

    def write(self, file, value):
        content = (json.dumps(value, indent=1, ensure_ascii=False) + "\n").encode()
        (self.folder / file).write_bytes(gzip.compress(content, mtime=0) if file.endswith(".gz") else content)


def releases():
    return [Release(folder.name) for folder in sorted(RECORDED.iterdir()) if folder.is_dir()]


def as_text(content):
    """Bytes in a form that JSON holds and people can read."""
    return content.decode("latin-1")


def as_bytes(text):
    return text.encode("latin-1")


def lost(released, today, path=""):
    """What `today` lacks or has changed. It may have more keys in a map; anything else must be equal."""
    if not (isinstance(released, dict) and isinstance(today, dict)):
        return [] if released == today else [f"{path} was {released!r}, and is {today!r}"]
    return [
        problem
        for key, value in released.items()
        for problem in (lost(value, today[key], f"{path}/{key}") if key in today else [f"{path}/{key} is gone"])
    ]
