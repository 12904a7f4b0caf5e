from pathlib import Path

import pytest

from flowgen.clients.credentials import CredentialsFile
from flowgen.errors import PermanentError


def test_a_missing_relative_file_is_said_to_depend_on_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(PermanentError, match=r"working directory.*--credentials"):
        CredentialsFile(Path("db/login.json"), str)
    with pytest.raises(PermanentError, match=r"No such file or directory$"):
        CredentialsFile(tmp_path / "db/login.json", str)
