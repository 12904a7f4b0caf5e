"""Just enough T-SQL, run on SQLite, to stand behind the TDS responder.

A column has the type that CREATE TABLE gave it. An expression is int, float or nvarchar(max), going by its first value.
Write decimals in quotes, since SQLite reads a bare one as a float. THROW and WAITFOR DELAY work as in SQL Server.
"""

import re
import sqlite3

from tests.support import tds

LITERAL = r"N?'(?:[^']|'')*+'"
TOKEN = re.compile(rf"{LITERAL}|\[[^\]]*\]|--[^\n]*|/\*.*?\*/|0x[0-9a-fA-F]*|[#@]?\w+|.", re.DOTALL)
KEPT_AS_TEXT = (
    r"(?:decimal|numeric|(?:small)?money|(?:small)?datetime(?:2|offset)?|date|time|uniqueidentifier|xml|n?varchar"
    r"|(?:var)?binary)\b(?:\([^)]*\))?"
)
ERRORS = {"no such table": 208, "no such column": 207, "UNIQUE": 2627, "NOT NULL": 515, "typeof": 245, "locked": 1205}


class SqlError(Exception):
    """Its arguments are those of `tds.error`."""


def value_of(literal):
    if literal == "NULL":
        return None
    if literal.startswith("0x"):
        return bytes.fromhex(literal[2:]).decode("utf-16-le")
    return re.sub(r"\\\r?\n", "", literal.removeprefix("N")[1:-1]).replace("''", "'")


def arguments_of(call):
    """The values after EXEC and a procedure's name. Anything but a list of constants is an error."""
    tokens = [token for token in TOKEN.findall(call) if token.strip()][2:]
    if set(tokens[1::2]) - {","}:
        raise SqlError(102, "Incorrect syntax in a call.", 15)
    return [value_of(token) for token in tokens[::2]]


def statements_in(query):
    statements = [""]
    for token in TOKEN.findall(query):
        if token == ";":
            statements.append("")
        else:
            statements[-1] += _for_sqlite(token)
    return [_with_types(_with_limit(statement.strip())) for statement in statements if statement.strip()]


def _for_sqlite(token):
    if token.endswith("'") and len(token) > 1 and token[0] in "N'":
        return "'" + value_of(token).replace("'", "''") + "'"
    if token.startswith(("--", "/*")):
        return " "
    if token.startswith("0x"):
        return f"x'{token[2:]}'"
    return f'"{token}"' if token[0] == "#" else token


def _with_limit(statement):
    """A count of rows must be an integer. A parameter is text, unless it is cast or has a number beside it."""
    if top := re.fullmatch(r"(?is)(SELECT) TOP ?\((.*?)\) (?![*+] *[@C])(.*)", statement):
        statement, count, skipped = f"{top[1]} {top[3]}", top[2], "0"
    elif page := re.fullmatch(r"(?is)(.*)\bOFFSET(.*?)ROWS?(?: FETCH (?:FIRST|NEXT)(.*)ROWS? ONLY)?", statement):
        statement, count, skipped = page[1], page[3] or "-1", page[2]
    else:
        return statement
    for expression, number in ((count, 1060), (skipped, 10743)):
        if not re.search(r"(?i)\bAS bigint|\b\d", expression):
            raise SqlError(number, "The number of rows must be an integer.", 15)
    return f"{statement} LIMIT {count} OFFSET {skipped}"


def _with_types(statement):
    if not statement.upper().startswith("CREATE TABLE"):
        return statement
    statement = re.sub(rf"(?i)([(,]\s*\w+ )({KEPT_AS_TEXT})", r'\1"TEXT \2"', statement)
    whole_number = r"(?i)([(,]\s*(\w+) (?:tiny|small|big)?int)\b"
    return re.sub(whole_number, r"\1 CHECK (typeof(\2) IN ('integer', 'null'))", statement)


class Database:
    def __init__(self, path):
        self._sqlite = sqlite3.connect(path, isolation_level=None, timeout=20)
        self._sqlite.executescript("PRAGMA synchronous=OFF; PRAGMA temp_store=MEMORY")
        self.close = self._sqlite.close

    def execute(self, statement, parameters=None):
        try:
            return self._sqlite.execute(statement, parameters or {})
        except sqlite3.Error as error:
            number = next((number for text, number in ERRORS.items() if text in str(error)), 102)
            raise SqlError(number, str(error)) from None

    def types_of(self, select):
        select = re.sub(r"(?s) LIMIT .* OFFSET .*", "", select)
        select = "".join("NULL" if token[0] == "@" else token for token in TOKEN.findall(select))
        self.execute(f"CREATE TEMP VIEW described AS {select}")
        try:
            declared = [column[2].removeprefix("TEXT ") for column in self.execute("PRAGMA table_info(described)")]
            first = self.execute("SELECT * FROM described LIMIT 1").fetchone() or [None] * len(declared)
        finally:
            self.execute("DROP VIEW described")
        by_value = {int: "int", float: "float"}
        return [
            tds.ColumnType(name if name not in ("", "BLOB") else by_value.get(type(value), "nvarchar(max)"))
            for name, value in zip(declared, first, strict=True)
        ]
