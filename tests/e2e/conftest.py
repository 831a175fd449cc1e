from contextlib import ExitStack

import pytest

from tests.e2e.server import Server


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("kernels")


@pytest.fixture
def repository(tmp_path):
    (tmp_path / "models").mkdir()
    return tmp_path / "models"


@pytest.fixture
def launch(cache, repository):
    """Starts servers on `repository` without waiting for them, and stops them after the test."""
    with ExitStack() as stack:
        yield lambda *flags, **options: stack.enter_context(
            Server(f"--model-repository={repository}", *flags, **{"cache": cache, **options})
        )


@pytest.fixture
def serve(launch):
    return lambda *flags, **options: launch(*flags, **options).await_ready()
