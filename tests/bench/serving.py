"""Loads a running inferd through `inferctl bench`, with the client on the same host."""

import argparse
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.bench.plan import Case, export, load_arrays
from tests.zoo.accuracy import TOLERANCE, worst_error
from tests.zoo.inferd import Server, Setting, add_common_arguments, serve
from tests.zoo.workers import Failure, log, run

CASES = {"resnet50": Case("resnet50", 1), "bert_pooled": Case("bert_pooled", 1, 128)}


@dataclass(frozen=True)
class Load:
    name: str
    flags: str
    over_http: bool = False


LOADS = (
    Load("gRPC, saturated", "--concurrency={callers}"),
    Load("gRPC, shared memory", "--concurrency={callers} --shared-memory"),
    Load("HTTP, saturated", "--concurrency={callers}", over_http=True),
    Load("gRPC, one caller", "--concurrency=1"),
    Load("gRPC, 10 requests/s", "--rate=10"),
)


def input_arguments(work: Path, case: Case) -> list[str]:
    return [f"{path.stem}={path}" for path in case.input_files(work)]


def check_answer(args: argparse.Namespace, server: Server, case: Case, deadline: float) -> float:
    outputs = args.work / "served" / case.model
    command = [args.bin / "inferctl", "infer", case.model, *input_arguments(args.work, case)]
    run([*command, f"--url={server.grpc}", f"--save={outputs}"], deadline)
    return worst_error(load_arrays(outputs), load_arrays(case.expected_folder(args.work)))


def apply_load(
    args: argparse.Namespace, server: Server, case: Case, load: Load, deadline: float
) -> dict[str, Any]:
    command = [
        args.bin / "inferctl",
        "bench",
        case.model,
        *input_arguments(args.work, case),
        f"--url={server.http if load.over_http else server.grpc}",
        f"--duration={args.duration}",
        f"--warmup={args.duration / 4}",
        "--json",
        *load.flags.format(callers=args.callers).split(),
    ]
    return dict(json.loads(run(command, deadline)))


def measure(
    args: argparse.Namespace, case: Case, setting: Setting, deadline: float
) -> list[dict[str, Any]]:
    """A record for each load."""
    records: list[dict[str, Any]] = []
    about = {"case": str(case), "setting": str(setting)}
    flags = [f"--cache-dir={args.work / 'cache'}", "--allow-client-shm=true", *setting.flags()]
    with serve(args.bin, args.work / "models", case.model, flags + args.flags, deadline) as server:
        error = check_answer(args, server, case, deadline)
        if error >= TOLERANCE[setting.precision]:
            raise Failure(f"wrong answer: error {error:.1e}")
        log(f"{case} {setting}: error {error:.0e}")
        for load in LOADS:
            try:
                result = apply_load(args, server, case, load, deadline)
            except Failure as failure:
                log(f"  {load.name}: {failure}")
                records.append(about | {"load": load.name, "failure": str(failure)})
                continue
            latency, batch = result["latency_ms"], result.get("server", {}).get("batch_size", 0)
            log(
                f"  {load.name:<22}{result['throughput']:8.0f}/s  p50 {latency['p50']:.3f} ms  "
                f"p99 {latency['p99']:.3f} ms  batch {batch:.1f}  {result['errors']} errors"
            )
            records.append(about | {"load": load.name, "error": error} | result)
    return records


def main() -> int:
    parser = argparse.ArgumentParser(prog="python3 -m tests.bench.serving", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--duration", type=float, default=2, help="seconds of each load")
    parser.add_argument("--callers", type=int, default=192, help="in a saturating load")
    parser.add_argument("--out", type=Path, default=Path("build/bench"), help="gets serving.json")
    add_common_arguments(parser)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + args.time_limit

    cases = [CASES[name] for name in args.only]
    with ThreadPoolExecutor(args.jobs) as pool:
        exports = {case: pool.submit(export, args.work, [case], deadline) for case in cases}
    records = []
    for setting in args.settings or [Setting("fp16")]:
        for case in cases:
            try:
                exports[case].result()
                records += measure(args, case, setting, deadline)
            except Failure as failure:
                log(f"{case} {setting}: {failure}")
                records.append(
                    {"case": str(case), "setting": str(setting), "failure": str(failure)}
                )
            (args.out / "serving.json").write_text(json.dumps(records))
    return int(any(record.get("failure") or record["errors"] for record in records))


if __name__ == "__main__":
    sys.exit(main())
