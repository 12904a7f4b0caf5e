"""What to write in Rhai for a word that is misspelt, or comes from another language."""

from collections.abc import Iterable

from flowgen.errors import did_you_mean

_SAME_AS = {
    "len()": "length size count",
    "to_upper()": "upper uppercase touppercase toupper upcase",
    "to_lower()": "lower lowercase tolowercase tolower downcase",
    "trimmed()": "strip",
    "replaced(old, new)": "replaceall gsub",
    "push(item)": "append add",
    "contains(item)": "includes include has haskey containskey hasownproperty",
    "sub_string(start, length)": "substring substr",
    "extract(start, length), or sub_string for text": "slice",
    "to_string()": "str string tostring",
    "parse_int(text) or to_int()": "int integer parseint",
    "parse_float(text) or to_float()": "float number parsefloat",
    "round(x, digits)": "tofixed",
    "ceiling()": "ceil",
    "type_of(x)": "type typeof isinstance",
    "some(closure)": "any",
    "all(closure)": "every",
    "keys() and values()": "items entries",
    "pad_left": "padstart rjust zfill lpad",
    "pad_right": "padend ljust rpad",
    "url_encode(text)": "encodeuricomponent quote urlencode",
    "url_decode(text)": "decodeuricomponent unquote urldecode",
    "base64_encode(text)": "btoa b64encode",
    "base64_decode(text)": "atob b64decode",
    "parse_json(text)": "loads jsonparse jsondecode fromjson",
    "to_json(value)": "dumps stringify jsonencode",
    "parse_json(text) or to_json(value)": "json",
    "timestamp_now()": "now time date datetime",
    "timestamp_format(seconds, format)": "strftime",
    "parse_datetime(text, format)": "strptime",
    "timestamp_to_iso(seconds)": "toisostring isoformat",
    "print(x)": "console println printf puts echo",
    "`text ${value}`": "format sprintf",
    "()": "none nil null undefined",
    "true": "true",
    "false": "false",
    "let": "var",
    "event.data": "data payload body msg message",
    "ctx.meta": "meta metadata",
    "ctx.cache": "cache",
}
_RHAI_FOR = {word: rhai for rhai, words in _SAME_AS.items() for word in words.split()}


def in_rhai(word: str) -> str:
    """A sentence to append to an error, or nothing."""
    rhai = _RHAI_FOR.get(word.lower().replace("_", ""))
    return f" In Rhai, write {rhai}." if rhai and not rhai.startswith(word) else ""


def advice(kind: str, name: str, known: Iterable[str]) -> str:
    if kind == "field" and name in ("event.payload", "event.body"):
        return " Did you mean 'event.data'?"
    if kind == "field" and name.startswith("event."):
        return did_you_mean(name, known) or f" Did you mean 'event.data.{name.removeprefix('event.')}'?"
    if kind == "variable":
        return did_you_mean(name, known) or in_rhai(name)
    return in_rhai(name) or did_you_mean(name, known)
