"""Runs inferd from a build or an unpacked archive."""

import argparse
import shlex
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.zoo.accuracy import TOLERANCE
from tests.zoo.workers import Failure, cores, run, time_left


@dataclass(frozen=True)
class Setting:
    precision: str
    backend: str | None = None
    unit: str | None = None

    @staticmethod
    def parse(text: str) -> "Setting":
        setting = Setting(*text.split("/"))
        if setting.precision not in TOLERANCE:
            raise ValueError(text)
        return setting

    def __str__(self) -> str:
        return "/".join(filter(None, (self.precision, self.backend, self.unit)))

    def flags(self) -> list[str]:
        chosen = {"backend": self.backend, "matrix-unit": self.unit}
        return [
            f"--precision={'model' if self.precision == 'fp32' else self.precision}",
            *(f"--{name}={value}" for name, value in chosen.items() if value),
        ]


def add_common_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--settings", nargs="+", type=Setting.parse, metavar="PRECISION[/BACKEND[/UNIT]]")
    add("--bin", type=Path, default=Path("build/release/bin"), help="the folder of inferd")
    add("--flags", type=shlex.split, default=[], help="more flags for inferd, as --flags='...'")
    add("--work", type=Path, default=Path("build/zoo"), help="keeps exports and kernels for reuse")
    add("--jobs", type=int, default=cores())
    add("--time-limit", type=float, default=3600, metavar="SECONDS")


@dataclass(frozen=True)
class Server:
    grpc: str
    http: str
    metrics: str
    pid: int
    log: Path


def _free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [held.getsockname()[1] for held in sockets]


@contextmanager
def serve(
    programs: Path, repository: Path, model: str, flags: Sequence[str], deadline: float
) -> Iterator[Server]:
    """Serves one model of a repository on loopback. Yields once the model is ready."""
    grpc, http, metrics = _free_ports(3)
    command = [
        str(programs / "inferd"),
        f"--model-repository={repository}",
        "--model-control-mode=explicit",
        f"--load-model={model}",
        f"--grpc-port={grpc}",
        f"--http-port={http}",
        f"--metrics-port={metrics}",
        *flags,
    ]
    with (
        tempfile.NamedTemporaryFile("w+") as log,
        subprocess.Popen(command, stdout=log, stderr=log) as process,
    ):
        urls = [f"http://127.0.0.1:{port}" for port in (http, metrics)]
        server = Server(f"127.0.0.1:{grpc}", *urls, process.pid, Path(log.name))
        try:
            while not _is_ready(programs, server, model, deadline):
                if process.poll() is not None:
                    log.seek(0)
                    raise Failure(f"exit status {process.returncode}: {log.read().strip()[-1500:]}")
                time.sleep(min(0.3, time_left(deadline)))
            yield server
        finally:
            process.kill()


def _is_ready(programs: Path, server: Server, model: str, deadline: float) -> bool:
    try:
        run([programs / "inferctl", "ready", model, "--url", server.grpc], deadline)
    except Failure:
        return False
    return True
