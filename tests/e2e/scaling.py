"""Measures how the server's time and memory grow at ten times the usual tensor size, number of
connections and number of models.

python -m tests.e2e.scaling --backend vulkan
"""

import argparse
import sys
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median

from tests.e2e import models
from tests.e2e.process import BACKEND, ServerProcess

FACTOR = 10
ROUNDS = 3
USUAL_MODELS = 50
MOST_GROWTH = 15  # Ten, and room for caches that the larger load outgrows.


def doubling_model():
    b = models.Builder()
    x = b.input("x", models.FLOAT, ["batch", "length"])
    return b.finish(y=(b.Add(x, x), models.FLOAT, ["batch", "length"]))


@contextmanager
def serve(folder, backend, files, *flags):
    with tempfile.TemporaryDirectory(dir=folder) as repository:
        for name, model in files.items():
            models.write(Path(repository), name, model)
        with ServerProcess(repository, *flags, cache=folder / "cache", backend=backend) as server:
            yield server.await_ready()


def cost_of_traffic(start, length, callers, *flags, over_http):
    """CPU seconds for a request from each caller, and the growth of peak memory."""
    with start({"m": doubling_model()}) as server:
        server.bench("m", "--shape=x:1,2", "--duration=0.2", "--warmup=0", over_http=over_http)
        Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")  # Resets the peak.
        served = partial(server.metric, "nv_inference_request_success")
        seconds, requests, resident = server.cpu_seconds(), served(), server.resident_bytes()
        load = f"--shape=x:1,{length}", f"--concurrency={callers}", "--duration=4", "--warmup=0"
        assert server.bench("m", *load, *flags, over_http=over_http)["errors"] == 0
        each = (server.cpu_seconds() - seconds) / (served() - requests)
        return each * callers, server.memory("VmHWM") - resident


def tensor_size(start, length, over_http):
    return cost_of_traffic(start, length, 4, over_http=over_http)


def connections(start, count, over_http):
    return cost_of_traffic(start, 4, count, f"--connections={count}", over_http=over_http)


def model_count(start, count):
    """CPU seconds and memory to load each model, list them all and report their metrics."""
    files = {f"m{number}": models.table(number, 256) for number in range(USUAL_MODELS + count)}
    # The first models are not counted: they fill the heap that the driver's start left free.
    first = [f"--load-model={name}" for name in list(files)[:USUAL_MODELS]]
    with start(files, "--model-control-mode=explicit", *first) as server:
        seconds, resident = server.cpu_seconds(), server.resident_bytes()
        for name in list(files)[USUAL_MODELS:]:
            assert server.fetch(f"/v2/repository/models/{name}/load", b"{}")[0] == 200
        assert server.fetch("/v2/repository/index", b"{}")[2].count(b"READY") == len(files)
        assert server.metric("inferd_model_loads_total") == len(files)
        return server.cpu_seconds() - seconds, server.resident_bytes() - resident


# What is measured, its usual size, and how.
CASES = [
    ("elements of a tensor, gRPC", 3 * 224 * 224, partial(tensor_size, over_http=False)),
    ("elements of a tensor, HTTP", 3 * 224 * 224, partial(tensor_size, over_http=True)),
    ("connections, gRPC", 100, partial(connections, over_http=False)),
    ("connections, HTTP", 100, partial(connections, over_http=True)),
    ("models", USUAL_MODELS, model_count),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__.split("\n\n")[0])
    parser.add_argument("--backend", default=BACKEND)
    args = parser.parse_args()
    worst = 0
    with tempfile.TemporaryDirectory() as folder:
        start = partial(serve, Path(folder), args.backend)
        for name, usual, measure in CASES:
            rounds = [
                (*measure(start, usual), *measure(start, FACTOR * usual)) for _ in range(ROUNDS)
            ]
            seconds, memory, more_seconds, more_memory = map(median, zip(*rounds, strict=True))
            worst = max(worst, more_seconds / seconds, more_memory / memory)
            print(
                f"{name}, {usual} to {FACTOR * usual}:",
                f"CPU {seconds * 1e3:.1f} to {more_seconds * 1e3:.1f} ms",
                f"({more_seconds / seconds:.1f}x),",
                f"memory {memory / 1e6:.1f} to {more_memory / 1e6:.1f} MB",
                f"({more_memory / memory:.1f}x)",
                flush=True,
            )
    return int(worst > MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
