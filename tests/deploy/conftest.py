from contextlib import ExitStack

import pytest

from tests.deploy.tools import DEPLOY
from tests.e2e.server import Server


@pytest.fixture
def replica(tmp_path):
    """Starts servers of the example model, and returns each once it is ready."""
    with ExitStack() as stack:
        yield lambda *flags: stack.enter_context(
            Server(f"--model-repository={DEPLOY}/models", *flags, cache=tmp_path / "kernels")
        ).await_ready()
