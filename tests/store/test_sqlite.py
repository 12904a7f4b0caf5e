import pytest

from flowgen.store.sqlite import SqliteBackend
from tests.store.conformance import StoreConformance


class TestSqlite(StoreConformance):
    @pytest.fixture
    def new_backend(self, tmp_path):
        return lambda: SqliteBackend(str(tmp_path / "state.db"))
