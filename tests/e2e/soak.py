"""Mixes good, bad and cancelled requests with reloads and evictions, and checks every answer.

python -m tests.e2e.soak --requests 1000000 --backend vulkan
"""

import argparse
import collections
import multiprocessing
import random
import sys
import tempfile
import threading
import time
from pathlib import Path

import grpc
import numpy as np
import tritonclient.http
from tritonclient.grpc import service_pb2, service_pb2_grpc

from tests.e2e import models
from tests.e2e.server import BACKEND, PATIENCE, Server, infer

MODELS, ROWS = 8, 1024
BUDGET = "--memory-budget=8MiB"  # Each model has 1 MiB of weights, so they never all fit.
WINDOW = 32  # Calls that each process keeps in flight.
MAX_GROWTH = 10e6


def make_request(chance):
    """Returns a request, and its right output or None if it must be refused."""
    number = chance.randrange(3) if chance.random() < 0.998 else chance.randrange(MODELS)
    index = np.array([[chance.randrange(ROWS)] for _ in range(chance.choice([1, 1, 1, 3]))])
    expected = np.repeat((index + number * ROWS).astype(np.float32), 256).tobytes()
    request = service_pb2.ModelInferRequest(model_name=f"m{number}")
    tensor = request.inputs.add(name="index", datatype="INT64", shape=index.shape)
    mistake = chance.randrange(100)
    if mistake == 0:
        index[-1] = ROWS + chance.randrange(2**40)
    elif mistake == 1:
        tensor.shape[0] += 1
    elif mistake == 2:
        tensor.name = "other"
    request.raw_input_contents.append(index.tobytes())
    return request, expected if mistake > 2 else None


def judge(call, expected, may_lapse):
    if call.cancelled() or (may_lapse and call.code() in may_lapse):
        return "cancelled"
    if call.code() == grpc.StatusCode.OK:
        return "right" if call.result().raw_output_contents == [expected] else "WRONG"
    if expected is None and call.code() == grpc.StatusCode.INVALID_ARGUMENT:
        return "refused"
    return f"LOST: {call.code().name}: {call.details()}"


def send(grpc_address, http_address, count, seed):
    chance, outcomes, flying = random.Random(seed), collections.Counter(), collections.deque()
    # The server's clock may pass the deadline first, while the request waits for a load.
    lapses = (
        grpc.StatusCode.DEADLINE_EXCEEDED,
        grpc.StatusCode.UNAVAILABLE,
        grpc.StatusCode.CANCELLED,
    )
    with (
        grpc.insecure_channel(grpc_address) as channel,
        tritonclient.http.InferenceServerClient(http_address, network_timeout=PATIENCE) as http,
    ):
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        for _ in range(count):
            request, expected = make_request(chance)
            twist = chance.randrange(50)
            if twist == 0 and expected is not None:
                index = np.frombuffer(request.raw_input_contents[0], np.int64).reshape(-1, 1)
                answer = infer(http, request.model_name, {"index": index})["y"].tobytes()
                outcomes["right" if answer == expected else "WRONG"] += 1
                continue
            timeout = chance.uniform(0, 0.003) if twist == 1 else PATIENCE
            call = stub.ModelInfer.future(request, timeout=timeout)
            if twist == 2:
                call.cancel()
            flying.append((call, expected, lapses if twist == 1 else ()))
            if len(flying) == WINDOW:
                outcomes[judge(*flying.popleft())] += 1
        outcomes.update(judge(*call) for call in flying)
    return outcomes


def reload_until(stop, server, outcomes):
    client, chance = server.grpc(), random.Random(0)
    while not stop.wait(0.5):
        try:
            client.load_model(f"m{chance.randrange(MODELS)}")
        except Exception as error:
            outcomes[f"LOST: reload: {error}"] += 1


def soak(folder, requests, backend, processes):
    """Returns the outcomes, and how far resident memory grew after the first fifth."""
    for number in range(MODELS):
        models.write(folder / "models", f"m{number}", models.table(number * ROWS, ROWS))
    flags = [folder / "models", "--model-control-mode=on-demand", BUDGET]
    outcomes, failed_reloads, stop = collections.Counter(), collections.Counter(), threading.Event()
    with (
        multiprocessing.get_context("spawn").Pool(processes) as pool,
        Server(*flags, cache=folder / "cache", backend=backend) as server,
    ):
        server.await_ready()
        reloader = threading.Thread(target=reload_until, args=(stop, server, failed_reloads))
        reloader.start()
        resident = []
        try:
            for fifth in range(5):
                share = (
                    server.address("gRPC"),
                    server.address("HTTP"),
                    requests // (5 * processes),
                )
                for part in pool.starmap(
                    send, [(*share, f"{fifth}/{i}") for i in range(processes)]
                ):
                    outcomes += part
                resident.append(server.resident_bytes())
                print(
                    f"{outcomes.total():>9} requests, {resident[-1] / 1e6:.1f} MB resident",
                    flush=True,
                )
        finally:
            stop.set()
            reloader.join()
        for name in ("inferd_model_loads_total", "inferd_model_evictions_total"):
            print(name, int(server.metric(name)))
    return outcomes + failed_reloads, resident[-1] - resident[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--requests", type=int, default=1_000_000)
    parser.add_argument("--backend", default=BACKEND)
    parser.add_argument("--processes", type=int, default=max(multiprocessing.cpu_count() // 2, 1))
    args = parser.parse_args()
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        outcomes, growth = soak(Path(folder), args.requests, args.backend, args.processes)
    print(dict(outcomes), f"in {time.monotonic() - start:.0f} s; memory grew {growth / 1e6:.1f} MB")
    return int(growth >= MAX_GROWTH or not outcomes.keys() <= {"right", "refused", "cancelled"})


if __name__ == "__main__":
    sys.exit(main())
