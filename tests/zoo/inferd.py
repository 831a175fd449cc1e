"""Runs inferd from a build or an unpacked archive."""

import argparse
import re
import shlex
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.zoo.accuracy import TOLERANCE
from tests.zoo.workers import Failure, cores, time_left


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

    def metric(self, name: str) -> float:
        """The sum of a metric over its labels."""
        lines = _fetch(f"{self.metrics}/metrics").splitlines()
        return sum(float(line.rsplit(" ", 1)[1]) for line in lines if line.startswith(name + "{"))


def _fetch(url: str) -> str:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(url, timeout=10) as response:
        return str(response.read().decode())


def _listening(pid: int, log: Path) -> Server | None:
    """The addresses in a server's log, once it has printed them."""
    output = log.read_text(errors="replace")
    found = [
        re.search(rf"{name} on ([\d.]+:\d+)\D", output) for name in ("gRPC", "HTTP", "metrics")
    ]
    addresses = [match[1] for match in found if match]
    if len(addresses) < len(found):
        return None
    return Server(addresses[0], f"http://{addresses[1]}", f"http://{addresses[2]}", pid, log)


@contextmanager
def serve(
    programs: Path, repository: Path, model: str, flags: Sequence[str], deadline: float
) -> Iterator[Server]:
    """Serves one model of a repository on loopback. Yields once the model is ready."""
    command = [
        str(programs / "inferd"),
        f"--model-repository={repository}",
        "--model-control-mode=explicit",
        f"--load-model={model}",
        *(f"--{name}-port=0" for name in ("grpc", "http", "metrics")),
        *flags,
    ]
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(command, stdout=log, stderr=log) as process,
    ):
        try:
            path = Path(log.name)
            while not ((server := _listening(process.pid, path)) and _is_ready(server, model)):
                if process.poll() is not None:
                    output = path.read_text(errors="replace").strip()
                    raise Failure(f"exit status {process.returncode}: {output[-1500:]}")
                time.sleep(min(0.2, time_left(deadline)))
            yield server
        finally:
            process.kill()


def _is_ready(server: Server, model: str) -> bool:
    try:
        _fetch(f"{server.http}/v2/models/{model}/ready")
    except OSError:
        return False
    return True
