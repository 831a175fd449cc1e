"""The dashboard's queries, run by a real Prometheus that scrapes a busy server."""

import json
import math
import re
import urllib.parse
import urllib.request

from tests.client.inferctl import INFERCTL
from tests.deploy.tools import DEPLOY, free_ports, running, tool
from tests.e2e.server import eventually

DASHBOARD = json.loads((DEPLOY / "grafana/inferd.json").read_text())
TARGETS = [target for panel in DASHBOARD["panels"] for target in panel["targets"]]


def test_every_metric_is_exported(replica):
    """Needs no Prometheus, so `make test` catches a renamed metric."""
    files = [DEPLOY / "grafana/inferd.json", DEPLOY / "helm/inferd/values.yaml"]
    used = set(re.findall(r"\b(?:nv|inferd)_\w+", "".join(file.read_text() for file in files)))
    exported = replica().fetch("/metrics", purpose="metrics")[2].decode()
    assert used and used <= set(re.findall(r"^\w+", exported, re.MULTILINE))


def test_every_query_has_an_answer(replica, tmp_path):
    prometheus, server, (port,) = tool("prometheus"), replica(), free_ports(1)
    job = {"job_name": "inferd", "static_configs": [{"targets": [server.address("metrics")]}]}
    config = tmp_path / "prometheus.yml"
    config.write_text(json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}))
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def query(expression):
        for variable, value in {"$job": "inferd", "$model": ".*", "$__rate_interval": "1m"}.items():
            expression = expression.replace(variable, value)
        url = f"http://127.0.0.1:{port}/api/v1/query?query={urllib.parse.quote(expression)}"
        with direct.open(url) as response:
            return json.load(response)["data"]["result"]

    log = tmp_path / "prometheus.log"
    with (
        log.open("w") as log_file,
        running(
            prometheus,
            f"--config.file={config}",
            f"--storage.tsdb.path={tmp_path}/data",
            f"--web.listen-address=127.0.0.1:{port}",
            stderr=log_file,
        ),
        running(INFERCTL, "bench", "shapes", "-u", server.address("gRPC"), "-r", 20, "-d", 300),
    ):
        eventually(lambda: "ready to receive" in log.read_text())
        eventually(lambda: query("rate(nv_inference_request_success[1m]) > 0"))
        for target in TARGETS:
            series = query(target["expr"])
            assert series, target
            for found in series:
                assert math.isfinite(float(found["value"][1])), target
                assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= set(found["metric"])
