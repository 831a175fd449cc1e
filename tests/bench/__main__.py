"""Times inferd against PyTorch on the same GPU, and checks every answer.

Exports, compiles and warms everything in parallel, then times one thing after another.
"""

import argparse
import json
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import groupby, product
from pathlib import Path
from typing import Any

import numpy as np

from tests.bench.plan import SUITES, Case, Trial, export, load_arrays
from tests.bench.report import Record, Results, draw_chart, print_tables
from tests.zoo.accuracy import TOLERANCE, worst_error
from tests.zoo.inferd import Setting, add_common_arguments
from tests.zoo.workers import Failure, Worker, log, run, share_cores

# The rest of the time limit is kept for timing.
PREPARATION_SHARE = 0.65


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python3 -m tests.bench", description=__doc__)
    add = parser.add_argument
    add("--suites", nargs="+", choices=SUITES, default=["headline"])
    add("--only", nargs="+", metavar="CASE", help="models or cases, as bert or bert.32x128")
    add("--peer", choices=("best", "eager", "none"), default="best")
    add("--peer-from", type=Path, metavar="JSON", help="adds the peer's times of an earlier run")
    add("--out", type=Path, default=Path("build/bench"), help="gets results.json and chart.svg")
    add_common_arguments(parser)
    return parser.parse_args()


def choose_trials(args: argparse.Namespace) -> Iterator[Trial]:
    for name in args.suites:
        suite = SUITES[name]
        chosen = [c for c in suite.cases if not args.only or {c.model, str(c)} & set(args.only)]
        for setting in args.settings or map(Setting.parse, suite.settings.split()):
            for model, cases in groupby(chosen, lambda case: case.model):
                yield Trial(name, model, tuple(cases), setting)


class Benchmark:
    def __init__(self, args: argparse.Namespace, trials: Sequence[Trial]) -> None:
        self.args, self.trials, self.work = args, trials, args.work
        self.deadline = time.monotonic() + args.time_limit
        self.prepare_by = time.monotonic() + args.time_limit * PREPARATION_SHARE
        self.results = Results()
        self.exports: dict[str, Future[None]] = {}
        self.peers: dict[str, Worker] = {}

    def prepare(self) -> None:
        models = dict.fromkeys(trial.model for trial in self.trials)
        # Later work waits only for earlier work, which the pool has already started.
        with ThreadPoolExecutor(self.args.jobs) as pool:

            def start(name: str, work: Callable[..., None], *arguments: Any) -> Future[None]:
                future = pool.submit(work, *arguments)
                future.add_done_callback(lambda done: log(f"{name}: {done.exception() or 'done'}"))
                return future

            for model in models:
                self.exports[model] = start(f"export {model}", self._export, model)
            for name, (mode, wanted) in self._peer_work().items():
                start(f"prepare {name}", self._prepare_peer, name, mode, wanted)
            for trial in self.trials:
                start(f"warm {trial}", self._warm, trial)

    def measure(self) -> None:
        for name, worker in self.peers.items():
            try:
                for record in worker.step(self.deadline):
                    log(
                        "peer {case} {precision} {mode}: {ms:.3f} ms, error {error:.0e}".format(
                            **record
                        )
                    )
                    self.results.peer.append(record)
            except Failure as failure:
                log(f"{name}: {failure}")
            worker.close()
            self._save()
        for trial in self.trials:
            for record in self._measure_inferd(trial):
                outcome = record.get("failure") or "{ms:.3f} ms, error {error:.0e}".format(**record)
                log(f"{record['case']} {trial.setting}: {outcome}")
                self.results.inferd.append(record)
            self._save()

    def _save(self) -> None:
        self.results.save(self.args.out / "results.json")

    def _export(self, model: str) -> None:
        cases = [case for trial in self.trials if trial.model == model for case in trial.cases]
        self.results.peer_version = export(self.work, list(set(cases)), self.prepare_by)

    def _peer_work(self) -> dict[str, tuple[str, list[tuple[Case, str]]]]:
        """What each of the peer's processes runs. Compiling is slow, so each case has its own."""
        work: dict[str, tuple[str, list[tuple[Case, str]]]] = {}
        for trial in self.trials if self.args.peer != "none" else ():
            for case, precision in product(trial.cases, [trial.setting.precision]):
                wanted = work.setdefault(f"eager {case.model}", ("eager", []))[1]
                if (case, precision) not in wanted:
                    wanted.append((case, precision))
                if self.args.peer == "best" and SUITES[trial.suite].compiles_peer:
                    work[f"compiled {case} {precision}"] = ("compiled", [(case, precision)])
        return dict(sorted(work.items(), key=lambda item: item[1][0] != "eager"))

    def _prepare_peer(self, name: str, mode: str, wanted: list[tuple[Case, str]]) -> None:
        worker = Worker("tests.bench.peer.measure", self.work, mode, wanted)
        worker.step(self.prepare_by)
        self.peers[name] = worker

    def _profile(self, trial: Trial, deadline: float, *flags: str) -> list[Record]:
        self.exports[trial.model].result()
        command = [
            self.args.bin / "inferd",
            "profile",
            trial.cases[0].onnx_file(self.work),
            "--json",
        ]
        command += [f"--cache-dir={self.work / 'cache'}", *trial.setting.flags(), *self.args.flags]
        for case in trial.cases:
            for path in case.input_files(self.work):
                shape = ",".join(map(str, np.load(path, mmap_mode="r").shape))
                command.append(f"--shape={path.stem}:{shape}")
                command.append(f"--input={path.stem}={path.with_suffix('.bin')}")
        return [json.loads(line) for line in run([*command, *flags], deadline).splitlines()]

    def _warm(self, trial: Trial) -> None:
        # Tuning waits until the GPU is not shared.
        tuning = [] if "--tune-seconds=0" in self.args.flags else ["--tune-seconds=600"]
        self._profile(trial, self.prepare_by, "--compile-only", "--runs=1", *tuning)

    def _measure_inferd(self, trial: Trial) -> list[Record]:
        setting = {"setting": str(trial.setting), "precision": trial.setting.precision}
        records = [{"suite": trial.suite, "case": str(case), **setting} for case in trial.cases]
        outputs = self.work / "outputs"
        shutil.rmtree(outputs, ignore_errors=True)
        try:
            profiles = self._profile(trial, self.deadline, f"--save-outputs={outputs}")
        except Failure as failure:
            return [record | {"failure": str(failure)} for record in records]
        return [
            records[index] | self._judge(trial, case, profiles[index], outputs / str(index))
            for index, case in enumerate(trial.cases)
        ]

    def _judge(self, trial: Trial, case: Case, profile: Record, outputs: Path) -> Record:
        expected = load_arrays(case.expected_folder(self.work))
        actual = [
            np.fromfile(outputs / f"output_{index}.bin", np.float32).reshape(output["shape"])
            for index, output in enumerate(profile["outputs"])
        ]
        error = worst_error(actual, expected)
        input_bytes = sum(path.stat().st_size for path in case.input_files(self.work))
        record = {
            "ms": max(profile["engine_ms"], profile["back_to_back_ms"]),
            "error": error,
            "bytes": input_bytes + sum(array.nbytes for array in expected),
            "profile": profile,
        }
        if error >= TOLERANCE[trial.setting.precision]:
            record["failure"] = f"wrong answer: error {error:.1e} in {record['ms']:.3f} ms"
        return record


def main() -> int:
    args = parse_arguments()
    trials = list(choose_trials(args))
    if not trials:
        sys.exit("--only names no case of the chosen suites")
    args.out.mkdir(parents=True, exist_ok=True)
    share_cores(min(args.jobs, len(trials)))
    benchmark = Benchmark(args, trials)
    if args.peer_from:
        earlier = Results.load(args.peer_from).peer
        benchmark.results.peer = [r | {"mode": f"{r['mode']}, earlier run"} for r in earlier]
    benchmark.prepare()
    benchmark.measure()
    print_tables(benchmark.results)
    draw_chart(benchmark.results, args.out / "chart.svg")
    return int(any("failure" in record for record in benchmark.results.inferd))


if __name__ == "__main__":
    sys.exit(main())
