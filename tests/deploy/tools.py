"""The real programs that deploy/ is tested against, and ways to run them."""

import signal
import socket
import subprocess
from contextlib import ExitStack, contextmanager

import pytest

from tests.e2e.server import ROOT

DEPLOY = ROOT / "deploy"


def tool(name):
    path = ROOT / "build/deploy-tools/bin" / name
    if not path.exists():
        pytest.skip(f"needs {name}, which `make test-deploy` installs")
    return path


def run(*command, stdin=None, code=0):
    done = subprocess.run(
        [*map(str, command)], input=stdin, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == code, done.stdout + done.stderr
    return done


@contextmanager
def running(*command, stop=signal.SIGKILL, **options):
    with subprocess.Popen([*map(str, command)], **options) as process:
        try:
            yield process
        finally:
            process.send_signal(stop)


def free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in held]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
