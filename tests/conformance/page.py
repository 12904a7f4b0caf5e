"""The code of docs/contributing/adding-a-task.md."""

import re

from tests.support.flows import REPOSITORY

PAGE = (REPOSITORY / "docs/contributing/adding-a-task.md").read_text()
FILES = dict(re.findall(r"Save\sthis\sas\s`(\S+)`\.\n\n```python\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE))


def save_in(folder):
    for name, code in FILES.items():
        (folder / name).write_text(code)
    return folder
