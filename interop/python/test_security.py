"""TLS and logins, with a certificate as OpenSSL writes it."""

import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
from kurrentdbclient import KurrentDBClient, NewEvent, StreamState
from kurrentdbclient.exceptions import UnauthenticatedError

from harness import Server

PASSWORD = "Secret-42"


@pytest.fixture
def connect(db: str, tmp_path: Path) -> Iterator[Callable[[str], KurrentDBClient]]:
    """Connects to a server with TLS, given what comes before the host in a connection string."""
    certificate, key, password = (tmp_path / name for name in ["tls.crt", "tls.key", "password"])
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=leat -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    password.write_text(f"{PASSWORD}\n")
    server = Server(db, f"--tls-cert={certificate}", f"--tls-key={key}", f"--admin-password-file={password}")
    yield lambda login: KurrentDBClient(f"kurrentdb://{login}@{server.address}?tlsCaFile={certificate}")
    server.kill()


def test_only_the_right_password_is_let_in(connect: Callable[[str], KurrentDBClient]) -> None:
    with connect(f"admin:{PASSWORD}") as admin:
        admin.append_to_stream(
            "order-1", current_version=StreamState.NO_STREAM, events=[NewEvent("A", b"{}")]
        )
        admin.set_stream_metadata("order-1", metadata={"$acl": {"$r": "billing"}})
        admin.create_subscription_to_stream("billing", "$idx-ce-order")
        with admin.read_subscription_to_stream("billing", "$idx-ce-order") as subscription:
            assert next(subscription).stream_name == "order-1"
    with (
        connect("admin:changeit") as stranger,
        pytest.raises(UnauthenticatedError, match="password is wrong"),
    ):
        stranger.get_stream("order-1")
