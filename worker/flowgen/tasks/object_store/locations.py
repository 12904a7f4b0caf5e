"""URLs of objects, and how event text gets into them. A key is taken as written: nothing is percent-decoded."""

import glob
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from flowgen.errors import PermanentError
from flowgen.events.event import Event
from flowgen.events.templates import Template

SYSTEMS = {"file": "file", "s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"} | dict.fromkeys(
    ("az", "azure", "abfs", "abfss"), "azure"
)
MAX_KEY_LENGTH = 4096
_URL = re.compile(r"([A-Za-z0-9]+)://([^/]*)(?:/(.*))?", re.DOTALL)
_BUCKET = re.compile(r"[A-Za-z0-9$][\w.-]*(@[a-z0-9]+\.(dfs|blob)\.core\.windows\.net)?", re.ASCII)
_WILDCARD = re.compile(r"[*?\[]")
# s3fs and adlfs would cut a key at the last of these.
_FORBIDDEN = re.compile(r"[\x00-\x1f\x7f]|(?:^|[/\\])\.\.(?:[/\\]|$)|\?versionid=", re.IGNORECASE)


@dataclass(frozen=True)
class Location:
    scheme: str
    bucket: str
    key: str  # with no slash at either end
    # The folder that no symbolic link may lead out of. None if the flow itself named the whole key.
    root: str | None = field(default=None, compare=False)
    # The key as a glob, if the flow's own text has a wildcard.
    pattern: str | None = field(default=None, compare=False)
    # The start of the key that `./` stood for. A `*` or `[` in the working directory's name is no wildcard.
    start: str = field(default="", compare=False)

    def __str__(self) -> str:
        return f"{self.scheme}://{self.bucket}/{self.key}"

    @property
    def system(self) -> str:
        return SYSTEMS[self.scheme]

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def fixed_folder(self) -> str:
        return _fixed_folder(self.key, self.start)

    def with_key(self, key: str) -> "Location":
        """An object that was found or is to be written under this one."""
        return replace(self, key=key, pattern=None, root=self.key if self.root is None else self.root)

    def child(self, path: str) -> "Location":
        return self.with_key(_checked_key(f"{self.key}/{path}"))

    def is_in(self, folder: "Location") -> bool:
        same_bucket = (self.system, self.bucket) == (folder.system, folder.bucket)
        return same_bucket and f"/{self.key}/".startswith(f"/{folder.key}/" if folder.key else "/")


def parse(url: str) -> Location:
    if url.startswith("./"):
        start = _checked_key(str(Path.cwd()))
        return Location("file", "", _checked_key(f"{start}/{url}"), start=start)
    match = _URL.fullmatch(url)
    if not match or match[1].lower() not in SYSTEMS:
        hint = f" Did you mean file://{url[:200]}?" if url.startswith("/") else ""
        if url.lower().startswith(("http://", "https://")):
            hint = " To read a file from a web server, download it with http_request and write it to a store first."
        raise PermanentError(f"{url[:200]!r} does not start with ./, file:///, s3://, gs:// or az://.{hint}")
    scheme, bucket = match[1].lower(), match[2]
    if scheme == "file" and bucket:
        raise PermanentError("a local path has three slashes, as in file:///data/a.csv, or is relative, as in ./a.csv")
    if scheme != "file" and not _BUCKET.fullmatch(bucket):
        # Not quoted, as it may be a login.
        raise PermanentError(f"what follows {scheme}:// is not a bucket's name; a login goes in credentials_path")
    return Location(scheme, bucket, _checked_key(match[3] or ""))


def _checked_key(key: str) -> str:
    if len(key) > MAX_KEY_LENGTH:
        raise PermanentError(f"the path is longer than {MAX_KEY_LENGTH:,} characters")
    if _FORBIDDEN.search(key):
        raise PermanentError(f"the path {key[:200]!r} has a '..' step, a control character or a version id")
    return "/".join(step for step in key.split("/") if step not in ("", "."))


class Urls:
    """One field that gives URLs. `within`, if set, is a folder that all of them must lie in."""

    def __init__(self, source: str, name: str, within: str | None, wildcards: bool = False) -> None:
        self.template = Template(source, name)
        self._name = name
        self._within = parse(within) if within else None
        self._wildcards = wildcards
        self._is_whole_from_event = self.template.is_lone and self.template.constant is None

    def of(self, event: Event | None) -> Location:
        pieces = ["", self.template.text(event), ""] if self._is_whole_from_event else self.template.pieces(event)
        return self._located(pieces)

    def from_event(self, url: str) -> Location:
        return self._located(["", url, ""])

    def _located(self, pieces: list[str]) -> Location:
        try:
            location = self._confined(parse("".join(pieces)), pieces)
        except PermanentError as error:
            raise PermanentError(f"{self._name}: {error}") from None
        if not self._wildcards or not any(map(_WILDCARD.search, pieces[::2])):
            return location
        # Only the flow's own text has wildcards.
        escaped = "".join(glob.escape(piece) if index % 2 else piece for index, piece in enumerate(pieces))
        root = location.root if location.root is not None else location.fixed_folder
        pattern = glob.escape(location.start) + parse(escaped).key.removeprefix(location.start)
        return replace(location, pattern=pattern, root=root)

    def _confined(self, location: Location, pieces: list[str]) -> Location:
        within = self._within
        if within and not location.is_in(within):
            raise PermanentError(f"{str(location)[:200]!r} is not within {within}")
        if len(pieces) == 1:
            return location
        is_relative = pieces[0].startswith("./")
        own = _URL.fullmatch(f"file:///{location.start}{pieces[0][1:]}" if is_relative else pieces[0])
        if own and own[3] is not None:
            folder = _fixed_folder(own[3], location.start)
            return replace(location, root=max(folder, within.key if within else "", key=len))
        if own and location.system != "file" and "/" in pieces[1]:
            raise PermanentError("a value in the bucket's name has a slash; write the slash after the bucket yourself")
        if location.system == "file" and not within:
            raise PermanentError("the event chooses a local file; set `within` to the folder that it may choose from")
        return replace(location, root=within.key if within else "")


def _fixed_folder(key: str, start: str) -> str:
    """The folders of a key before its last step or its first wildcard."""
    return (start + _WILDCARD.split(key.removeprefix(start))[0]).rpartition("/")[0].strip("/")


def stem_of(file: Location) -> str:
    """Its name, made short and plain enough to be part of an id or of another name."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", file.name)[:100].lstrip("._") or "file"


def printable(text: str) -> str:
    """A local name need not be UTF-8."""
    return text.encode(errors="replace").decode()
