"""Three replicas behind nginx, each replaced in turn under load."""

import json
import signal
import subprocess
from pathlib import Path
from string import Template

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
    http2 on;
    client_max_body_size 0;
    location / { grpc_pass grpc://inferd; }
  }
}
""")


def await_traffic(replicas):
    """All calls come over one connection, so this also shows that each is balanced."""
    for server in replicas:
        goal = server.metric("nv_inference_request_success") + 50
        eventually(lambda s=server, goal=goal: s.metric("nv_inference_request_success") > goal)


def test_no_request_fails(replica, tmp_path):
    nginx, config, (port,) = tool("nginx"), tmp_path / "nginx.conf", free_ports(1)
    replicas = [replica() for _ in range(3)]

    def list_replicas():
        servers = " ".join(f"server {server.address('gRPC')};" for server in replicas)
        config.write_text(NGINX.substitute(folder=tmp_path, port=port, servers=servers))

    def reload(proxy):
        """Returns when the worker with the old list has gone."""
        workers = Path(f"/proc/{proxy.pid}/task/{proxy.pid}/children")
        before = set(workers.read_text().split())
        list_replicas()
        proxy.send_signal(signal.SIGHUP)
        eventually(lambda: before.isdisjoint(workers.read_text().split()))

    list_replicas()
    load = ["--concurrency=16", "--connections=1", "--duration=600", "--warmup=0", "--json"]
    with running(nginx, "-c", config, "-e", "stderr", stop=signal.SIGTERM) as proxy:
        eventually(lambda: listens(port) or proxy.poll() is not None)
        assert proxy.poll() is None
        with running(
            INFERCTL, "bench", "shapes", f"--url=127.0.0.1:{port}", *load, stdout=subprocess.PIPE
        ) as bench:
            await_traffic(replicas)
            for _ in range(3):
                # The chart's order: the balancer drops a replica, and only then is it signalled.
                old = replicas.pop(0)
                reload(proxy)
                old.process.terminate()
                assert old.process.wait(60) == 0
                replicas.append(replica())
                reload(proxy)
                await_traffic(replicas)
            bench.send_signal(signal.SIGINT)
            report = json.loads(bench.communicate(timeout=60)[0])
    assert report["errors"] == 0, report["failures"]
