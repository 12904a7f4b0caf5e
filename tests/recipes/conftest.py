import pytest

from tests.support.postgres import Database, PostgresServer


@pytest.fixture(scope="session")
def postgres():
    with PostgresServer() as server:
        yield server


@pytest.fixture
def db(postgres, tmp_path):
    with Database(postgres, tmp_path) as database:
        yield database
