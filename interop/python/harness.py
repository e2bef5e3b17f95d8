"""Starts the real server for a test."""

import os
import subprocess
import time
from collections.abc import Callable

from kurrentdbclient import KurrentDBClient

LISTENING = "Leat is listening on "


def setting(name: str) -> str:
    if name not in os.environ:
        raise RuntimeError(f"{name} is not set: run these tests with `cargo xtask interop`")
    return os.environ[name]


class Server:
    """A `leat serve` process on a free loopback port, which it keeps across restarts."""

    def __init__(self, db: str, *flags: str) -> None:
        self.db = db
        self.flags = flags
        self.address = "127.0.0.1:0"
        self.start()

    @property
    def url(self) -> str:
        return f"kurrentdb://{self.address}?tls=false"

    def client(self) -> KurrentDBClient:
        return KurrentDBClient(self.url)

    def start(self) -> None:
        command = [
            setting("LEAT_TEST_BINARY"),
            "serve",
            "--db",
            self.db,
            "--listen",
            self.address,
            *self.flags,
        ]
        environment = {name: value for name, value in os.environ.items() if not name.startswith("LEAT_")}
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment)
        for line in self.process.stdout:
            if line.startswith(LISTENING):
                self.address = line.removeprefix(LISTENING).strip()
                return
        raise RuntimeError(f"the server ended with status {self.process.wait()} before it listened")

    def kill(self) -> None:
        """Ends it with SIGKILL."""
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()

    def restart(self) -> None:
        self.kill()
        self.start()


def eventually(condition: Callable[[], object], seconds: float = 30) -> None:
    """Waits until `condition` returns something true."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"the condition did not hold within {seconds} s"
        time.sleep(0.02)
