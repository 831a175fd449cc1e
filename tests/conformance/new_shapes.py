"""Sends a warm server shapes that it has not seen, and reports what each costs the first time."""

import argparse
import itertools
import random
import statistics
import sys
import time
from typing import Any

import numpy as np
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException

from tests.conformance.models import get_reference, infer, repository, server_flags
from tests.conformance.subjects import Arrays
from tests.zoo.inferd import Setting, add_common_arguments, serve
from tests.zoo.workers import Failure, log, preload, time_left

Pair = tuple[int, int]

LIMIT_MS = 1.0
REPEATS = 3


def choose_sizes(args: argparse.Namespace, name: str) -> tuple[Pair, list[Pair]]:
    """The largest sizes, which warm the server, and smaller ones in random order."""
    if name == "detector_nms":
        sides = range(64, args.side + 1, 32)
        pairs, count = list(itertools.product(sides, sides)), 50
    else:
        pairs = list(itertools.product(range(1, args.batch + 1), range(1, args.length + 1)))
        count = 200
    largest = pairs.pop()
    return largest, random.Random(1).sample(pairs, min(count, len(pairs)))


def make_inputs(name: str, sizes: Pair) -> Arrays:
    rng = np.random.default_rng(sizes)
    if name == "detector_nms":
        return {"image": rng.standard_normal((1, 3, *sizes), np.float32)}
    return {"input_ids": rng.integers(5, 20000, sizes), "attention_mask": np.ones(sizes, np.int64)}


def time_request(client: Any, name: str, inputs: Arrays, deadline: float) -> float:
    """Milliseconds in the server, by its own statistics, until the outputs were ready."""

    def totals() -> tuple[int, int]:
        time_left(deadline)
        stats = client.get_inference_statistics(name).model_stats[0].inference_stats
        return stats.success.count, stats.success.ns - stats.compute_output.ns

    count, before = totals()
    infer(client, name, inputs, deadline)
    while (after := totals())[0] == count:
        time.sleep(0.001)
    return (after[1] - before) / 1e6


def measure(args: argparse.Namespace, name: str, setting: Setting, deadline: float) -> bool:
    largest, pairs = choose_sizes(args, name)
    extras: dict[Pair, float] = {}
    noise = []
    with (
        serve(args.bin, repository(args), name, server_flags(args, setting), deadline) as server,
        triton.InferenceServerClient(server.grpc) as client,
    ):
        for _ in range(4):
            infer(client, name, make_inputs(name, largest), deadline)
        compiled = server.metric("inferd_compiled_kernels_total")
        for sizes in pairs:
            inputs = make_inputs(name, sizes)
            first, *later = (
                time_request(client, name, inputs, deadline) for _ in range(REPEATS + 2)
            )
            usual = statistics.median(later[:REPEATS])
            extras[sizes] = first - usual
            noise.append(later[REPEATS] - usual)
        compiled = server.metric("inferd_compiled_kernels_total") - compiled

    def summary(times: list[float]) -> str:
        median, p95, worst = np.percentile(times, [50, 95, 100])
        over = sum(each >= LIMIT_MS for each in times)
        return f"median {median:.2f}, p95 {p95:.2f}, worst {worst:.2f} ms; {over} too slow"

    costliest = sorted(extras, key=extras.__getitem__, reverse=True)[:5]
    log(
        f"{name} {setting}: {len(pairs)} shapes, {compiled:.0f} compiles\n"
        f"    extra the first time: {summary(list(extras.values()))}\n"
        f"    the same for a seen shape, which is noise: {summary(noise)}\n"
        f"    costliest: {', '.join(f'{sizes} {extras[sizes]:.2f}' for sizes in costliest)}"
    )
    return compiled == 0 and max(extras.values()) < LIMIT_MS


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python3 -m tests.conformance.new_shapes", description=__doc__
    )
    models = ("bert", "detector_nms", "minilm", "roberta")
    parser.add_argument("--only", nargs="+", choices=models, default=models[:2])
    parser.add_argument("--batch", type=int, default=32, help="the most rows of text")
    parser.add_argument("--length", type=int, default=256, help="the longest text")
    parser.add_argument("--side", type=int, default=640, help="the longest side of an image")
    parser.set_defaults(weights="random", exporter="torchscript")
    add_common_arguments(parser)
    args = parser.parse_args()
    deadline = time.monotonic() + args.time_limit
    preload("tests.conformance.prepare")
    held = True
    for setting, name in itertools.product(args.settings or [Setting("fp16")], args.only):
        try:
            get_reference(args, name, deadline)
            held &= measure(args, name, setting, deadline)
        except (Failure, InferenceServerException) as failure:
            log(f"{name} {setting}: FAILED: {failure}")
            held = False
    return int(not held)


if __name__ == "__main__":
    sys.exit(main())
