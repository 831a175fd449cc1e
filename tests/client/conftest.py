import pytest

from tests.client.plain_server import PlainServer


@pytest.fixture
def plain():
    """Starts PlainServers, and stops them after the test."""
    servers = []

    def start(*args, **kwargs):
        servers.append(PlainServer(*args, **kwargs))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()
