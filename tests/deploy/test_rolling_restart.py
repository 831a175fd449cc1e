"""Three replicas behind nginx, each restarted in turn under load, with no word to nginx."""

import json
import signal
import subprocess
from string import Template

import pytest

from tests.client.inferctl import INFERCTL
from tests.deploy.tools import free_ports, listens, running, tool
from tests.e2e.server import eventually

NGINX = Template("""
daemon off;
user root root;  # Ignored unless the tests run as root.
pid $folder/nginx.pid;
events {}
http {
  access_log off;
  client_body_temp_path $folder; proxy_temp_path $folder; fastcgi_temp_path $folder;
  scgi_temp_path $folder; uwsgi_temp_path $folder;
  upstream inferd { $servers keepalive 32; }
  server {
    listen 127.0.0.1:$port;
    client_max_body_size 0;
    $passing
  }
}
""")
PASSING = {
    "grpc": "http2 on; location / { grpc_pass inferd; grpc_next_upstream error non_idempotent; }",
    "http": "location / { proxy_pass http://inferd; proxy_next_upstream error non_idempotent; "
    'proxy_http_version 1.1; proxy_set_header Connection ""; }',
}


def await_traffic(replicas):
    """All gRPC calls come over one connection, so this also shows that each is balanced."""
    for server in replicas:
        goal = server.metric("nv_inference_request_success") + 50
        eventually(lambda s=server, goal=goal: s.metric("nv_inference_request_success") > goal)


@pytest.mark.parametrize("protocol", PASSING)
def test_no_request_fails(protocol, replica, tmp_path):
    nginx, config, (port, *ports) = tool("nginx"), tmp_path / "nginx.conf", free_ports(4)
    # nginx then keeps trying a replica that is down, and reaches it the moment that it listens.
    servers = " ".join(f"server 127.0.0.1:{each} max_fails=0;" for each in ports)
    config.write_text(
        NGINX.substitute(folder=tmp_path, port=port, servers=servers, passing=PASSING[protocol])
    )
    replicas = [replica(f"--{protocol}-port={each}") for each in ports]
    load = [f"--url={protocol}://127.0.0.1:{port}", "--concurrency=16", "--connections=1"]
    load += ["--duration=600", "--warmup=0", "--json"]
    with running(nginx, "-c", config, "-e", tmp_path / "nginx.log", stop=signal.SIGTERM) as proxy:
        eventually(lambda: listens(port) or proxy.poll() is not None)
        assert proxy.poll() is None
        with running(INFERCTL, "bench", "shapes", *load, stdout=subprocess.PIPE) as bench:
            await_traffic(replicas)
            for index, each in enumerate(ports):
                replicas[index].process.terminate()
                assert replicas[index].process.wait(60) == 0
                replicas[index] = replica(f"--{protocol}-port={each}")
                await_traffic(replicas)
            bench.send_signal(signal.SIGINT)
            report = json.loads(bench.communicate(timeout=60)[0])
    assert report["errors"] == 0, report["failures"]
