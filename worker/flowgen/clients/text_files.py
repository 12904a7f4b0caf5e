"""The text of a small file that a person has saved, such as a script or a login."""

import io

from flowgen.clients import charsets


def text_of_file(content: bytes) -> str:
    """It is UTF-8, or UTF-16 with a byte order mark, as PowerShell saves it. Else this raises UnicodeDecodeError."""
    return io.StringIO(charsets.decode(content), newline=None).read()
