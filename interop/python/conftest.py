"""A test that takes `db`, `server` or `client` runs once on each store."""

import uuid
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pytest
from kurrentdbclient import KurrentDBClient

from harness import Server, setting


@pytest.fixture(params=["sqlite", "postgres"])
def db(request: pytest.FixtureRequest, tmp_path: Path) -> Iterator[str]:
    """The URL of an empty store."""
    if request.param == "sqlite":
        yield f"sqlite://{tmp_path}/leat.db"
        return
    url = setting("LEAT_TEST_POSTGRES_URL")
    name = f"leat_test_{uuid.uuid4().hex}"
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name} TEMPLATE template0")
        yield urlsplit(url)._replace(path=f"/{name}").geturl()
        connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def server(db: str) -> Iterator[Server]:
    server = Server(db)
    yield server
    server.kill()


@pytest.fixture
def client(server: Server) -> Iterator[KurrentDBClient]:
    with server.client() as client:
        yield client
