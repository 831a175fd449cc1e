"""Times a server's start, what a load costs another model's callers, and what padding gains."""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from tests.bench.client import Client, Report, describe
from tests.bench.plan import Case, export
from tests.zoo.inferd import Setting, add_common_arguments, serve
from tests.zoo.workers import Failure, log

PADDING = 'parameters { key: "inferd.pad_to_longest" value { string_value: "true" } }'


class Benchmark:
    """Serves `large`, `small`, and `padded`, which is `small` with padding turned on."""

    def __init__(self, args: argparse.Namespace, setting: Setting, folder: Path) -> None:
        self.args, self.setting, self.folder = args, setting, folder
        self.figures: dict[str, Any] = {}
        self.cases = {"large": args.large, "small": args.small, "padded": args.small}
        for name, case in self.cases.items():
            link = folder / "models" / name / "1" / "model.onnx"
            link.parent.mkdir(parents=True)
            link.symlink_to(case.onnx_file(args.work).resolve())
        (folder / "models" / "padded" / "config.pbtxt").write_text(PADDING)

    def run(self) -> None:
        self._attempt("start", self.time_starts)
        with self._serve("small", "second cache") as client:
            self._attempt("load", lambda: self.load_beside_traffic(client))
            self._attempt("padding", lambda: self.compare_padding(client))

    def time_starts(self) -> None:
        """From launching the process to its logging that it is ready."""
        for cache in ("empty", "warm", "warm again"):
            launch = time.time()
            with self._serve("large", "first cache") as client:
                self._check(client, "large")
                lines = [line.split(" ", 2) for line in client.server.log.read_text().splitlines()]
            events = {
                text: datetime.fromisoformat(stamp).timestamp() - launch
                for stamp, _, text in (line for line in lines if line[1:2] == ["info"])
            }
            device = next(at for text, at in events.items() if text.startswith("device 0"))
            self.figures[f"start, {cache}"] = {"ready_s": events["ready"], "device_open_s": device}
            log(f"  cache {cache}: ready in {events['ready']:.2f} s, device open at {device:.2f} s")

    def load_beside_traffic(self, client: Client) -> None:
        """A closed loop and an open one call `small`. The open one shows all of a stall."""

        def reload() -> None:
            end = time.monotonic() + self.args.duration
            while time.monotonic() < end:
                client.call("unload", "large")
                client.call("load", "large")

        phases: dict[str, Callable[[], object]] = {
            "no load": lambda: time.sleep(self.args.duration),
            "first load": lambda: client.call("load", "large"),
            "cached loads": reload,
        }
        request = ["small", *client.inputs(self.args.small), "--threads=1"]
        self._check(client, "small")
        client.bench(*request, "--concurrency=16")  # Gives each lane its memory.
        for phase, work in phases.items():
            with (
                client.bench_meanwhile(*request, "--concurrency=4") as closed,
                client.bench_meanwhile(*request, f"--rate={self.args.rate}") as opened,
            ):
                work()
            for loop, report in (("4 callers", closed), (f"{self.args.rate:g}/s", opened)):
                self.figures[f"{phase}, {loop}"] = report
                ratio = _p99(report) / _p99(self.figures[f"no load, {loop}"])
                about = f"{phase}, {report['seconds']:.1f} s, {loop}"
                log(f"  {about:<32} p99 x{ratio:.2f} {describe(report)}")
        self._check(client, "large")

    def compare_padding(self, client: Client) -> None:
        client.call("load", "padded")
        load = ["--concurrency=64", f"--length={self.args.lengths}"]
        with client.bench_meanwhile("padded", *load):  # So that the checked request is padded.
            time.sleep(self.args.duration / 4)
            self._check(client, "padded")
        for transport, flags in (("gRPC", []), ("shared memory", ["--shared-memory"])):
            reports = {model: client.bench(model, *load, *flags) for model in ("small", "padded")}
            for model, report in reports.items():
                self.figures[f"{model}, {transport}"] = report
                ratio = report["throughput"] / reports["small"]["throughput"]
                about = f"{'padded' if model == 'padded' else 'equal shapes'}, {transport}"
                log(f"  {about:<32} rate x{ratio:.2f} {describe(report)}")

    @contextmanager
    def _serve(self, model: str, cache: str) -> Iterator[Client]:
        args = self.args
        flags = [
            f"--cache-dir={self.folder / cache}",
            "--tune-seconds=0",
            "--allow-client-shm=true",
        ]
        flags += [*self.setting.flags(), *args.flags]
        with serve(args.bin, self.folder / "models", model, flags, args.deadline) as server:
            yield Client(args, server, args.deadline)

    def _check(self, client: Client, model: str) -> None:
        client.check_answer(self.cases[model], self.setting, model)

    def _attempt(self, name: str, part: Callable[[], None]) -> None:
        try:
            part()
        except Failure as failure:
            log(f"  {name}: {failure}")
            self.figures.setdefault("failures", {})[name] = str(failure)


def _p99(report: Report) -> float:
    return float(report["latency_ms"]["p99"])


def main() -> int:
    def text_case(model: str) -> Case:
        return Case(model, 1, 128)

    parser = argparse.ArgumentParser(prog="python3 -m tests.bench.model_cache", description=__doc__)
    add = parser.add_argument
    add("--large", type=text_case, default="bert", help="the text model that loads")
    add("--small", type=text_case, default="minilm", help="the text model that is called")
    add("--lengths", default="8:256", help="the range of its requests' lengths, for padding")
    add("--rate", type=float, default=500, help="of the open loop, in requests a second")
    add("--duration", type=float, default=2, help="seconds of each measurement")
    add("--out", type=Path, default=Path("build/bench"), help="gets model_cache.json")
    add_common_arguments(parser)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    args.deadline = time.monotonic() + args.time_limit

    with ThreadPoolExecutor(args.jobs) as pool:
        list(pool.map(lambda c: export(args.work, [c], args.deadline), {args.large, args.small}))
    results = {}
    for setting in args.settings or [Setting("fp16")]:
        log(f"{args.large.model} loads and {args.small.model} is called, {setting}")
        with tempfile.TemporaryDirectory() as folder:
            benchmark = Benchmark(args, setting, Path(folder))
            results[str(setting)] = benchmark.figures
            try:
                benchmark.run()
            finally:
                (args.out / "model_cache.json").write_text(json.dumps(results))
    return int(any("failures" in figures for figures in results.values()))


if __name__ == "__main__":
    sys.exit(main())
