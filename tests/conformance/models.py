"""Serves full-size models, and compares what tritonclient gets with onnxruntime's answers."""

import argparse
import math
import pickle
import sys
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import tritonclient.grpc as triton
from numpy.typing import NDArray
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from tests.conformance.subjects import SUBJECTS, Subject
from tests.zoo.accuracy import TOLERANCE, worst_error
from tests.zoo.inferd import Setting, add_common_arguments, serve
from tests.zoo.workers import Failure, call, log, time_left

Arrays = dict[str, NDArray[Any]]
Examples = list[tuple[Arrays, Arrays]]

QUANTIZED_TOLERANCE = 5e-2


def repository(args: argparse.Namespace) -> Path:
    return Path(args.work, f"{args.weights}-{args.exporter}")


def get_examples(args: argparse.Namespace, name: str, deadline: float) -> Examples:
    """Puts the model in the repository, unless an earlier run did."""
    folder = repository(args) / name
    saved = folder / "examples.pickle"
    if not saved.exists():
        how = (folder / "1" / "model.onnx", args.weights == "trained", args.exporter == "dynamo")
        examples = call(deadline, "tests.conformance.prepare.prepare", name, *how)
        saved.write_bytes(pickle.dumps(examples))
    return list(pickle.loads(saved.read_bytes()))


def infer(client: Any, name: str, inputs: Arrays, deadline: float) -> Any:
    tensors = [
        triton.InferInput(key, array.shape, np_to_triton_dtype(array.dtype))
        for key, array in inputs.items()
    ]
    for tensor, array in zip(tensors, inputs.values(), strict=True):
        tensor.set_data_from_numpy(array)
    return client.infer(name, tensors, client_timeout=time_left(deadline))


def judge(subject: Subject, precision: str, reply: Any, expected: Arrays) -> tuple[bool, str]:
    actual = [reply.as_numpy(key) for key in expected]
    error = worst_error(actual, list(expected.values()))
    if error < (QUANTIZED_TOLERANCE if subject.quantized else TOLERANCE[precision]):
        return True, f"{error:.0e}"
    if subject.discrete and precision != "fp32" and all(np.isfinite(a).all() for a in actual):
        return True, "finite only"
    return False, "WRONG SHAPE OR NAN" if math.isinf(error) else f"WRONG {error:.1e}"


def check(
    args: argparse.Namespace, name: str, setting: Setting, work: Future[Examples], deadline: float
) -> bool:
    verdicts: list[tuple[bool, str]] = []
    flags = [f"--cache-dir={args.work / 'cache'}", "--tune-seconds=0", *setting.flags()]
    try:
        examples = work.result()
        with (
            serve(args.bin, repository(args), name, flags + args.flags, deadline) as server,
            triton.InferenceServerClient(server.grpc) as client,
        ):
            for inputs, expected in examples:
                reply = infer(client, name, inputs, deadline)
                verdicts.append(judge(SUBJECTS[name], setting.precision, reply, expected))
    except (Failure, InferenceServerException) as failure:
        verdicts.append((False, f"FAILED: {failure}"))
    log(f"{name:<18}{setting!s:<14}" + "  ".join(text for _, text in verdicts))
    return all(passed for passed, _ in verdicts)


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
    deadline = time.monotonic() + args.time_limit
    settings = args.settings or [
        Setting(p, b) for p in ("fp32", "fp16") for b in ("opencl", "vulkan")
    ]

    skipped = [name for name in args.only if SUBJECTS[name].file and args.weights == "random"]
    for name in skipped:
        log(f"{name:<18}skipped: it exists only as a download")
    names = [name for name in args.only if name not in skipped]
    # Checks wait only for preparations, which the pool starts first.
    with ThreadPoolExecutor(args.jobs) as pool:
        examples = {name: pool.submit(get_examples, args, name, deadline) for name in names}
        checks = [
            pool.submit(check, args, name, setting, examples[name], deadline)
            for setting in settings
            for name in names
        ]
    passed = sum(done.result() for done in checks)
    failed = len(checks) - passed
    print(f"{passed} passed, {failed} failed, {len(skipped) * len(settings)} skipped")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
