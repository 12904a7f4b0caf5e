"""Zip archives: which of their members are read."""

import fnmatch
import unicodedata
import zipfile
from pathlib import PurePosixPath
from typing import BinaryIO

from flowgen.errors import PermanentError
from flowgen.tasks.object_store.format_options import FormatOptions
from flowgen.tasks.object_store.formats import names, packing, signatures

_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_DESKTOP_FILES = (".ds_store", "thumbs.db", "desktop.ini")


def archive(file: BinaryIO) -> zipfile.ZipFile:
    packing.check_start(file.read(signatures.LENGTH), "zip")
    return zipfile.ZipFile(file)


def members(
    archive: zipfile.ZipFile, outer: names.Kind, options: FormatOptions
) -> list[tuple[zipfile.ZipInfo, names.Kind]]:
    """In order of name. All that the archive's directory can show to be wrong is refused before any is read."""
    files = sorted((member for member in archive.infolist() if _is_data(member)), key=lambda member: member.filename)
    if options.members is not None:
        chosen = [member for member in files if _matches(member.filename, options.members)]
        if not chosen:
            raise PermanentError(f"`members` matches none of its files, which are {_listed(files)}")
    elif "[Content_Types].xml" in archive.namelist():
        raise PermanentError("it is an Office document. For a workbook, set `format: xlsx` and `compression: none`")
    else:
        chosen = files
    for member in chosen:
        if member.flag_bits & 1:
            raise PermanentError(f"{member.filename} in it is encrypted. Pack it again with no password")
    check_members(chosen, options.max_unpacked_bytes or packing.MAX_UNPACKED_BYTES)
    by_name = options.model_copy(update={"compression": None})
    kinds = [names.kind_of(member.filename, by_name) for member in chosen]
    if len(kinds) == 1 and kinds[0].format is None:  # orders.csv.zip, made from a pipe
        kinds = [kinds[0]._replace(format=outer.format)]
    if nested := [member for member, kind in zip(chosen, kinds, strict=True) if kind.compression == "zip"]:
        raise PermanentError(f"{_listed(nested)} in it is an archive too. Unpack it, or leave it out with `members`")
    if unknown := [member for member, kind in zip(chosen, kinds, strict=True) if kind.format is None]:
        advice = "`format`" if len(unknown) == len(chosen) else '`members` to the files to read, such as "*.csv"'
        raise PermanentError(f"the extension of {_listed(unknown)} in it names no format that is read. Set {advice}")
    if options.format not in ("auto", "bytes") and not options.members and len({kind.extension for kind in kinds}) > 1:
        raise PermanentError(f'it holds files of several kinds: {_listed(chosen)}. Set `members`, such as "*.csv"')
    return list(zip(chosen, kinds, strict=True))


def check_members(chosen: list[zipfile.ZipInfo], limit: float) -> None:
    for member in chosen:
        # zipfile lacks Deflate64, and unpacks bzip2 and LZMA with no bound on memory.
        if member.compress_type not in _METHODS:
            raise PermanentError(
                f"{member.filename} in it is packed by zip method {member.compress_type}. Pack it again with Deflate"
            )
    # zipfile gives no more of a member than its stated size.
    packing.check_size(sum(member.file_size for member in chosen), limit)


def _listed(files: list[zipfile.ZipInfo]) -> str:
    more = f" and {len(files) - 5:,} more" if len(files) > 5 else ""
    return ", ".join(member.filename for member in files[:5]) + more or "none"


def _path(name: str) -> PurePosixPath:
    # Windows PowerShell separates folders with backslashes, and macOS splits accents from their letters.
    return PurePosixPath(unicodedata.normalize("NFC", name.replace("\\", "/")).lower())


def _is_data(member: zipfile.ZipInfo) -> bool:
    path = _path(member.filename)
    is_junk = "__macosx" in path.parts or path.name in _DESKTOP_FILES or path.name.startswith(("._", "~$"))
    is_marker = path.name == "_success" or path.match(".*.crc")  # as Spark and Hadoop leave them
    return not is_junk and not is_marker and not member.filename.endswith(("/", "\\"))


def _matches(name: str, pattern: str) -> bool:
    path, wanted = _path(name), str(_path(pattern))
    return any(text == wanted or fnmatch.fnmatchcase(text, wanted) for text in (str(path), path.name))
