"""Advice for a keyword that is used as a name, which Rhai's own errors often do not mention."""

import re

from flowgen._rhai import CompileError
from flowgen.scripting.vocabulary import in_rhai

# Rhai's errors name the words that it merely reserves, but not these.
_IN_USE = re.compile(
    r"(as|break|catch|const|continue|do|else|export|false|fn|for|if|import|in|let|loop|private|return|switch|throw"
    r"|true|try|until|while)\b"
)


def with_advice(error: CompileError, code: str) -> str:
    """The error's text, and what to write instead if it is about a keyword. `code` is the text that has the error."""
    lines = code.removeprefix("\ufeff").split("\n")
    line = lines[error.line - 1] if error.line and error.line <= len(lines) else ""
    start = (error.column or 1) - 1
    reserved = re.match(r"'(\w+)' is a reserved keyword", str(error))
    found = reserved or _IN_USE.match(line, start)
    if not found:
        return str(error)
    word = found[1]
    before, after = line[:start].rstrip(), line[start + len(word) :].lstrip()
    said = f"{error}." if reserved else f"{error}. '{word}' is a keyword."
    if before.endswith(".") and not after.startswith("("):
        return f'{said} Write ["{word}"] instead of .{word}.'
    if after.startswith(":") and (not before or before.endswith(("#{", ","))):
        return f'{said} Put the key in quotes, as in "{word}".'
    if re.search(r"\b(let|const)$", before):
        return f"{said} Give the variable another name."
    return f"{said}{hint}" if reserved and (hint := in_rhai(word)) else str(error)
