"""Runs work in child processes, so that it is parallel and a crash or a hang costs only itself."""

import importlib
import multiprocessing
import os
import subprocess
import time
import traceback
from collections.abc import Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

_START = time.monotonic()
_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
}
_start_method = "spawn"  # CUDA does not survive a fork.


class Failure(Exception):
    """One piece of work failed, and the rest may go on."""


def log(message: str) -> None:
    print(f"[{time.monotonic() - _START:5.0f} s] {message}", flush=True)


def cores() -> int:
    return len(os.sched_getaffinity(0))


def share_cores(processes: int) -> None:
    """Keeps that many inferds from each starting enough compilers to fill the machine."""
    os.environ.setdefault("INFERD_COMPILE_PROCESSES", str(min(cores() // processes, 8)))


def time_left(deadline: float) -> float:
    left = deadline - time.monotonic()
    if left <= 0:
        raise Failure("out of time")
    return left


def run(command: Sequence[str | Path], deadline: float) -> str:
    """The command's standard output."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=time_left(deadline))
    except subprocess.TimeoutExpired:
        raise Failure("out of time") from None
    except OSError as error:
        raise Failure(str(error)) from None
    if done.returncode != 0:
        raise Failure(f"exit status {done.returncode}: {done.stderr.strip()[-1500:]}")
    return done.stdout


def preload(module: str) -> None:
    """Imports a module once for all later workers, which then must not use CUDA."""
    global _start_method
    _start_method = "forkserver"
    os.environ.update(_ENVIRONMENT)
    multiprocessing.set_forkserver_preload([module])


def _serve(pipe: Connection, function: str, arguments: tuple[Any, ...]) -> None:
    os.environ.update(_ENVIRONMENT)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Exporters print whole graphs.
    module, name = function.rsplit(".", 1)
    try:
        pipe.recv()
        for value in getattr(importlib.import_module(module), name)(*arguments):
            pipe.send(value)
            pipe.recv()
    except Exception:
        pipe.send(Failure(traceback.format_exc(limit=-2)[-1500:]))


class Worker:
    """Steps through a generator in a child process.

    The function is given by its dotted name, which spares the parent from importing PyTorch.
    """

    def __init__(self, function: str, *arguments: Any) -> None:
        context: Any = multiprocessing.get_context(_start_method)
        self._pipe, child = context.Pipe()
        self._process = context.Process(
            target=_serve, args=(child, function, arguments), daemon=True
        )
        self._process.start()
        child.close()

    def step(self, deadline: float) -> Any:
        """Runs to the next `yield`, and returns its value. A failure ends the worker."""
        try:
            self._pipe.send(None)
            if not self._pipe.poll(time_left(deadline)):
                raise Failure("out of time")
            value = self._pipe.recv()
        except (EOFError, OSError):
            value = Failure("the worker died")
        except Failure as failure:
            value = failure
        if isinstance(value, Failure):
            self.close()
            raise value
        return value

    def close(self) -> None:
        self._process.kill()
        self._process.join()


def call(deadline: float, function: str, *arguments: Any) -> Any:
    """The first value that the generator yields."""
    time_left(deadline)
    worker = Worker(function, *arguments)
    value = worker.step(deadline)
    worker.close()
    return value
