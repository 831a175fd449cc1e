"""Mixes good, bad and cancelled requests with reloads and evictions, and checks every answer.

python -m tests.e2e.soak --requests 1000000 --backend vulkan
"""

import argparse
import asyncio
import collections
import http.client
import multiprocessing
import os
import random
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import grpc
import numpy as np

from tests.e2e import models, wire
from tests.e2e.process import BACKEND, PATIENCE, ServerProcess

MODELS, USUAL_MODELS, ROWS = 8, 3, 1024
BUDGET = "--memory-budget=8MiB"  # Each model has 1 MiB of weights, so they never all fit.
CALLERS = 32  # Unary calls that each process keeps in flight, beside one stream.
STREAM_LENGTH = 48
MAX_GROWTH = 10e6
GOOD_OUTCOMES = {"right", "refused", "cancelled"}

# The server's clock may pass the deadline first, while the request waits for a load.
LAPSES = (grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)


@dataclass(frozen=True)
class Question:
    model: str
    index: bytes
    message: bytes
    answer: bytes | None  # None if it must be refused.

    @staticmethod
    def make(chance, number):
        index = np.array([chance.randrange(ROWS) for _ in range(chance.choice([1, 1, 1, 3]))])
        answer = np.repeat((index + number * ROWS).astype(np.float32), 256).tobytes()
        name, shape, mistake = "index", [len(index), 1], chance.randrange(100)
        if mistake == 0:
            index[-1] = ROWS + chance.randrange(2**40)
        elif mistake == 1:
            shape[0] = chance.choice([len(index) + 1, -1, 2**62])
        elif mistake == 2:
            name = "other"
        model, data = f"m{number}", index.tobytes()
        message = wire.infer_request(model, name, "INT64", shape, data)
        return Question(model, data, message, answer if mistake > 2 else None)

    def judge(self, reply):
        return "right" if self.answer and reply.endswith(self.answer) else "WRONG"


class Client:
    """Sends `count` requests: as unary calls, on streams, and a few over HTTP."""

    def __init__(self, count, seed):
        self.left, self.chance, self.outcomes = count, random.Random(seed), collections.Counter()
        # Making a request costs more than serving it, so each is sent many times.
        self.questions = [
            [Question.make(self.chance, number) for _ in range(min(count // 10 + 1, 1000))]
            for number in range(MODELS)
        ]

    def next_question(self):
        self.left -= 1
        choice = self.chance.choice
        usual = self.chance.random() < 0.998
        return choice(choice(self.questions[:USUAL_MODELS] if usual else self.questions))

    async def run(self, grpc_address, http_address):
        connection = http.client.HTTPConnection(http_address, timeout=PATIENCE)
        async with grpc.aio.insecure_channel(grpc_address) as channel:
            unary = channel.unary_unary(wire.INFER)
            callers = [self.keep_calling(unary, connection) for _ in range(CALLERS)]
            await asyncio.gather(self.keep_streaming(channel), *callers)
        connection.close()
        return self.outcomes

    async def keep_calling(self, unary, connection):
        while self.left > 0:
            question, twist = self.next_question(), self.chance.randrange(50)
            if twist == 0 and question.answer and len(question.index) == 8:
                self.outcomes[self.post(connection, question)] += 1
            else:
                self.outcomes[await self.call(unary, question, twist == 1, twist == 2)] += 1

    def post(self, connection, question):
        raw = {"Inference-Header-Content-Length": 0}
        connection.request("POST", f"/v2/models/{question.model}/infer", question.index, raw)
        response = connection.getresponse()
        body = response.read()
        return question.judge(body) if response.status == 200 else f"LOST: {body}"

    async def call(self, unary, question, hurried, cancelled):
        call = unary(question.message, timeout=self.chance.random() / 300 if hurried else PATIENCE)
        if cancelled:
            await asyncio.sleep(self.chance.random() / 300)  # So that it may be at any stage.
            if call.cancel():
                return "cancelled"
        try:
            return question.judge(await call)
        except grpc.aio.AioRpcError as error:
            if hurried and error.code() in LAPSES:
                return "cancelled"
            if question.answer is None and error.code() == grpc.StatusCode.INVALID_ARGUMENT:
                return "refused"
            return f"LOST: {error.code().name}: {error.details()}"

    async def keep_streaming(self, channel):
        stream = channel.stream_stream(wire.STREAM_INFER)
        while self.left > 0:
            asked = collections.deque(
                self.next_question() for _ in range(min(STREAM_LENGTH, self.left))
            )
            call = stream(iter([question.message for question in asked]), timeout=PATIENCE)
            cancel_at = self.chance.randrange(10 * STREAM_LENGTH)  # In one stream out of ten.
            async for reply in call:
                question = asked.popleft()
                if not reply.startswith(b"\x0a"):  # The tag of error_message.
                    self.outcomes[question.judge(reply)] += 1
                else:
                    self.outcomes[f"LOST: {reply}" if question.answer else "refused"] += 1
                if len(asked) == cancel_at and call.cancel():
                    self.outcomes["cancelled"] += len(asked)
                    break
            else:
                self.outcomes["LOST: a stream ended early"] += len(asked)


def send(grpc_address, http_address, count, seed):
    return asyncio.run(Client(count, seed).run(grpc_address, http_address))


def reload_until(stop, server, outcomes):
    chance = random.Random(0)
    while not stop.wait(0.5):
        path = f"/v2/repository/models/m{chance.randrange(MODELS)}/load"
        status, _, body = server.fetch(path, b"{}")
        if status != 200:
            outcomes[f"LOST: reload: {body}"] += 1


def soak(folder, requests, backend, processes):
    """Returns the outcomes, and how far resident memory grew after the first fifth."""
    for number in range(MODELS):
        models.write(folder / "models", f"m{number}", models.table(number * ROWS, ROWS))
    flags = [folder / "models", "--model-control-mode=on-demand", BUDGET]
    outcomes, failed_reloads, stop = collections.Counter(), collections.Counter(), threading.Event()
    with (
        multiprocessing.get_context("spawn").Pool(processes) as pool,
        ServerProcess(*flags, cache=folder / "cache", backend=backend) as server,
    ):
        server.await_ready()
        reloader = threading.Thread(target=reload_until, args=(stop, server, failed_reloads))
        reloader.start()
        share = server.address("gRPC"), server.address("HTTP"), -(-requests // (5 * processes))
        resident, start = [], time.monotonic()
        try:
            for fifth in range(5):
                shares = [(*share, f"{fifth}/{i}") for i in range(processes)]
                outcomes = sum(pool.starmap(send, shares), outcomes)
                # The kernel may drop the pages of libraries at any time, which would hide a leak.
                resident.append(server.memory("RssAnon") + server.memory("RssShmem"))
                faults = sum(n for outcome, n in outcomes.items() if outcome not in GOOD_OUTCOMES)
                print(
                    f"{outcomes.total():>9} requests in {time.monotonic() - start:.0f} s,",
                    f"{faults} wrong or lost, {resident[-1] / 1e6:.1f} MB resident",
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
    parser.add_argument("--processes", type=int, default=max(len(os.sched_getaffinity(0)) // 2, 1))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        outcomes, growth = soak(Path(folder), args.requests, args.backend, args.processes)
    print(f"{dict(outcomes)}; memory grew {growth / 1e6:.1f} MB")
    return int(growth >= MAX_GROWTH or not outcomes.keys() <= GOOD_OUTCOMES)


if __name__ == "__main__":
    sys.exit(main())
