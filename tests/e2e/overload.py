"""Offers a model five times what it can serve, and compares its throughput with its peak.

python -m tests.e2e.overload --backend vulkan
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

from tests.e2e import models, wire
from tests.e2e.process import BACKEND, PATIENCE, ServerProcess

WIDTH, LAYERS = 256, 4
EXCESS, LEAST_SHARE = 5, 0.9
BATCH, QUEUE = 8, 64


def heavy_model(positions):
    """Much arithmetic on a small input, so that the device is what limits it."""
    b = models.Builder()
    x = b.Add(b.input("x", models.FLOAT, ["batch", 1, WIDTH]), b.normal(positions, WIDTH))
    for _ in range(LAYERS):
        x = b.Relu(b.dense(x, WIDTH, WIDTH))
    return b.finish(y=(b.ReduceMean(x, axes=[1]), models.FLOAT, ["batch", 1, WIDTH]))


def probe(server, load):
    """Milliseconds that health checks and refusals take while `load` is under way."""
    message = wire.infer_request("heavy", "x", "FP32", [1, 1, WIDTH], bytes(4 * WIDTH))
    health, refusals = [], []
    with grpc.insecure_channel(server.address("gRPC")) as channel:
        check, infer = map(channel.unary_unary, ("/grpc.health.v1.Health/Check", wire.INFER))
        while not load.done():
            start = time.monotonic()
            assert check(b"", timeout=PATIENCE) == b"\x08\x01"  # SERVING
            assert server.fetch("/v2/health/ready")[0] == 200
            checked = time.monotonic()
            health.append((checked - start) * 1000 / 2)
            call = infer.future(message)
            try:
                if call.exception(timeout=0.2) is not None:
                    assert call.code() == grpc.StatusCode.UNAVAILABLE, call.details()
                    refusals.append((time.monotonic() - checked) * 1000)
            except grpc.FutureTimeoutError:
                call.cancel()  # It got in.
            time.sleep(0.1)
    return health, refusals


def measure_round(server, seconds):
    """Returns the share of the peak that is served under overload."""
    timing = f"--duration={seconds}", f"--warmup={seconds / 4}"
    peak = server.bench("heavy", f"--concurrency={QUEUE}", *timing)["throughput"]
    with ThreadPoolExecutor(1) as pool:
        offer = f"--rate={EXCESS * peak}", "--max-in-flight=8192"
        load = pool.submit(server.bench, "heavy", *offer, *timing)
        health, refusals = probe(server, load)
    report = load.result()
    assert report["failures"].keys() == {"UNAVAILABLE"}, report["failures"]
    assert report["unsent"] == 0, "the client could not offer that load"
    share = report["throughput"] / peak
    print(
        f"peak {peak:.1f}/s; offered {EXCESS * peak:.0f}/s: served {report['throughput']:.1f}/s",
        f"({share:.0%}), refused {report['errors']}; median ms of a refusal",
        f"{statistics.median(refusals):.1f}, of a health check {statistics.median(health):.1f};",
        f"{server.resident_bytes() / 1e6:.0f} MB resident",
        flush=True,
    )
    return share


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--backend", default=BACKEND)
    parser.add_argument("--positions", type=int, default=128, help="16384 suits a large GPU")
    parser.add_argument("--seconds", type=float, default=8, help="for each load")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        models.write(folder / "models", "heavy", heavy_model(args.positions))
        flags = folder / "models", f"--default-max-batch-size={BATCH}", f"--max-queue-size={QUEUE}"
        # The clients get a core of their own: on a CPU driver they would take the device's time.
        *cores, spare = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, cores or [spare])
        with ServerProcess(*flags, cache=folder / "cache", backend=args.backend) as server:
            os.sched_setaffinity(0, [spare])
            server.await_ready()
            shares = [measure_round(server, args.seconds) for _ in range(args.rounds)]
    print(f"median share of the peak: {statistics.median(shares):.0%}")
    return int(statistics.median(shares) < LEAST_SHARE)


if __name__ == "__main__":
    sys.exit(main())
