"""The real programs that deploy/ is tested against, and ways to run them."""

import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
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
def running(*command, **options):
    with subprocess.Popen([*map(str, command)], **options) as process:
        try:
            yield process
        finally:
            process.kill()


def free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in held]


def wait_for(condition, seconds=120):
    """Polls until `condition` returns something true, which it returns."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            if result := condition():
                return result
        except OSError:  # Nothing listens yet.
            pass
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.2)
