"""Serves full-size models, and compares what tritonclient gets with onnxruntime's answers."""

import argparse
import math
import pickle
import sys
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from tests.conformance.subjects import SUBJECTS, Arrays, Reference, Subject
from tests.zoo.accuracy import TOLERANCE, worst_error
from tests.zoo.inferd import Setting, add_common_arguments, serve
from tests.zoo.workers import Failure, call, log, preload, share_cores, time_left


def repository(args: argparse.Namespace) -> Path:
    return Path(args.work, f"{args.weights}-{args.exporter}")


def get_reference(args: argparse.Namespace, name: str, deadline: float) -> Reference:
    """Puts the model in the repository, unless an earlier run did."""
    folder = repository(args) / name
    saved = folder / "reference.pickle"
    if not saved.exists():
        how = (folder / "1" / "model.onnx", args.weights == "trained", args.exporter == "dynamo")
        made = call(deadline, "tests.conformance.prepare.prepare", name, *how)
        saved.write_bytes(pickle.dumps(made))
        note = f"; onnxruntime differs from itself by {made.spread:.1e}" if made.spread else ""
        log(f"{name:<18}exported{note}")
    reference: Reference = pickle.loads(saved.read_bytes())
    return reference


def server_flags(args: argparse.Namespace, setting: Setting) -> list[str]:
    return [f"--cache-dir={args.work / 'cache'}", "--tune-seconds=0", *setting.flags(), *args.flags]


def infer(client: Any, name: str, inputs: Arrays, deadline: float) -> Any:
    tensors = [
        triton.InferInput(key, array.shape, np_to_triton_dtype(array.dtype))
        for key, array in inputs.items()
    ]
    for tensor, array in zip(tensors, inputs.values(), strict=True):
        tensor.set_data_from_numpy(array)
    return client.infer(name, tensors, client_timeout=time_left(deadline))


def judge(
    subject: Subject, precision: str, spread: float, reply: Any, expected: Arrays
) -> tuple[bool, str]:
    actual = [reply.as_numpy(key) for key in expected]
    error = worst_error(actual, list(expected.values()))
    if error < max(TOLERANCE[precision], 2 * spread):
        return True, f"{error:.0e}"
    if subject.discrete and precision != "fp32" and all(np.isfinite(a).all() for a in actual):
        if math.isinf(error):
            return True, "finite only"
        if error < subject.garbage:
            return True, f"{error:.0e} (rounded differently)"
    return False, "WRONG SHAPE OR NAN" if math.isinf(error) else f"WRONG {error:.1e}"


def check(
    args: argparse.Namespace, name: str, setting: Setting, deadline: float, work: Future[Reference]
) -> bool:
    start = time.monotonic()
    verdicts: list[tuple[bool, str]] = []
    try:
        reference = work.result()
        time_left(deadline)
        with (
            serve(
                args.bin, repository(args), name, server_flags(args, setting), deadline
            ) as server,
            triton.InferenceServerClient(server.grpc) as client,
        ):
            for inputs, expected in reference.examples:
                reply = infer(client, name, inputs, deadline)
                verdicts.append(
                    judge(SUBJECTS[name], setting.precision, reference.spread, reply, expected)
                )
    except (Failure, InferenceServerException) as failure:
        verdicts.append((False, f"FAILED: {failure}"))
    errors = "  ".join(text for _, text in verdicts)
    log(f"{name:<18}{setting!s:<14}{time.monotonic() - start:4.0f} s  {errors}")
    return all(passed for passed, _ in verdicts)


def check_all(args: argparse.Namespace, names: list[str], settings: list[Setting]) -> list[bool]:
    """Keeps `args.jobs` exports and servers going. A free place takes the earliest model's work."""
    deadline = time.monotonic() + args.time_limit
    exports: dict[str, Future[Reference]] = {}
    checks: list[Future[bool]] = []
    waiting: list[tuple[str, Callable[[Future[Reference]], bool] | None]] = []
    for name in names:
        waiting.append((name, None))
        waiting += [(name, partial(check, args, name, each, deadline)) for each in settings]
    with ThreadPoolExecutor(args.jobs) as pool:
        while waiting:
            running = [job for job in (*exports.values(), *checks) if not job.done()]
            ready = [(name, work) for name, work in waiting if not work or _is_done(exports, name)]
            if not ready or len(running) >= args.jobs:
                wait(running, return_when=FIRST_COMPLETED)
                continue
            name, work = ready[0]
            waiting.remove(ready[0])
            if work:
                checks.append(pool.submit(work, exports[name]))
            else:
                exports[name] = pool.submit(get_reference, args, name, deadline)
    return [done.result() for done in checks]


def _is_done(exports: dict[str, Future[Reference]], name: str) -> bool:
    return name in exports and exports[name].done()


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python3 -m tests.conformance.models", description=__doc__
    )
    parser.add_argument(
        "--only", nargs="+", choices=SUBJECTS, default=list(SUBJECTS), metavar="MODEL"
    )
    parser.add_argument(
        "--weights",
        choices=("trained", "random"),
        default="trained",
        help="trained: downloaded where the zoo knows of any; random: needs no network",
    )
    parser.add_argument("--exporter", choices=("torchscript", "dynamo"), default="torchscript")
    add_common_arguments(parser)
    args = parser.parse_args()
    settings = args.settings or [
        Setting(p, b) for p in ("fp32", "fp16") for b in ("opencl", "vulkan")
    ]

    skipped = [name for name in args.only if SUBJECTS[name].file and args.weights == "random"]
    for name in skipped:
        log(f"{name:<18}skipped: it exists only as a download")
    names = [name for name in args.only if name not in skipped]
    preload("tests.conformance.prepare")
    share_cores(max(min(args.jobs, len(names) * len(settings)), 1))
    checks = check_all(args, names, settings)
    passed = sum(checks)
    failed = len(checks) - passed
    print(f"{passed} passed, {failed} failed, {len(skipped) * len(settings)} skipped")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
