"""Calls a running server through inferctl, for the benchmarks that measure it from outside."""

import argparse
import json
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.bench.plan import Case, load_arrays
from tests.zoo.accuracy import TOLERANCE, worst_error
from tests.zoo.inferd import Server, Setting
from tests.zoo.workers import Failure, run, time_left

Report = dict[str, Any]  # What `inferctl bench --json` prints.


@dataclass(frozen=True)
class Client:
    args: argparse.Namespace
    server: Server
    deadline: float

    def call(self, *arguments: str) -> str:
        return run(self._command(*arguments), self.deadline)

    def inputs(self, case: Case) -> list[str]:
        return [f"{path.stem}={path}" for path in case.input_files(self.args.work)]

    def check_answer(self, case: Case, setting: Setting, model: str | None = None) -> float:
        """The error against PyTorch's answer. Fails if it is too large."""
        outputs = self.args.work / "served" / case.model
        self.call("infer", model or case.model, *self.inputs(case), f"--save={outputs}")
        error = worst_error(load_arrays(outputs), load_arrays(case.expected_folder(self.args.work)))
        if error >= TOLERANCE[setting.precision]:
            raise Failure(f"wrong answer: error {error:.1e}")
        return error

    def bench(self, *arguments: str, over_http: bool = False) -> Report:
        """Fails if any request does."""
        times = [f"--duration={self.args.duration}", f"--warmup={self.args.duration / 4}"]
        command = self._command("bench", *arguments, *times, "--json", over_http=over_http)
        return dict(json.loads(run(command, self.deadline)))

    @contextmanager
    def bench_meanwhile(self, *arguments: str) -> Iterator[Report]:
        """Applies a load for as long as the block runs, and then fills in the report."""
        times = [f"--duration={time_left(self.deadline)}", "--warmup=0"]
        command = self._command("bench", *arguments, *times, "--json")
        report: Report = {}
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True) as process:
            try:
                yield report
            finally:
                process.send_signal(signal.SIGINT)
                printed, complaint = process.communicate()
        if process.returncode != 0:
            raise Failure(f"exit status {process.returncode}: {complaint.strip()}")
        report.update(json.loads(printed))

    def _command(self, *arguments: str, over_http: bool = False) -> list[str | Path]:
        url = self.server.http if over_http else self.server.grpc
        return [self.args.bin / "inferctl", *arguments, f"--url={url}"]


def describe(report: Report) -> str:
    latency, server = report["latency_ms"], report.get("server", {})
    stages = " + ".join(
        f"{server.get(f'{stage}_ms', 0):.3f}" for stage in ("queue", "input", "compute", "output")
    )
    return (
        f"{report['throughput']:7.0f}/s  p50 {latency['p50']:.3f}  p99 {latency['p99']:.3f}  "
        f"max {latency['max']:.1f} ms  batch {server.get('batch_size', 0):.1f}  "
        f"in the server {stages} ms" + "  (client-bound)" * report["client"]["bottleneck"]
    )
