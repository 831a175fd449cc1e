"""inferctl against inferd. tests/client covers it against other servers."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.client.inferctl import inferctl, inferctl_json
from tests.e2e import models
from tests.e2e.server import ROOT, Server

TRIANGLE = ROOT / "deploy/example/triangle.npy"


@pytest.fixture(scope="module")
def server(tmp_path_factory, cache):
    repository = tmp_path_factory.mktemp("models")
    shutil.copytree(ROOT / "deploy/models", repository, dirs_exist_ok=True)
    models.write(repository, "bert", models.bert())
    models.write(repository, "spare model", models.shift(1))
    flags = ["--model-control-mode=explicit", "--load-model=shapes", "--load-model=bert"]
    with Server(repository, *flags, "--allow-client-shm=true", cache=cache) as running:
        yield running.await_ready()


@pytest.fixture(params=["gRPC", "HTTP"])
def url(request, server):
    return f"--url={request.param.lower()}://{server.address(request.param)}"


def test_status_shows_devices_models_and_batching(url):
    status = inferctl_json("status", url)
    assert status["ready"] and status["devices"][0]["memory_used_bytes"] > 0
    (shapes,) = [model for model in status["models"] if model["name"] == "shapes"]
    assert (shapes["version"], shapes["state"]) == ("1", "READY")
    assert shapes["memory_bytes"] > 0 and "256" in shapes["batching"]
    assert status["devices"][0]["name"] in inferctl("status", url).stdout


def test_load_and_unload(url):
    inferctl("load", "spare model", url)
    inferctl("ready", "spare model", url)
    inferctl("unload", "spare model", url)
    inferctl("ready", "spare model", url, code=1)
    assert "absent" in inferctl("load", "absent", url, code=4).stderr


def test_infer_takes_the_servers_labels(url):
    (output,) = inferctl_json("infer", "shapes", TRIANGLE, "--top", 1, url)["outputs"]
    assert output["top"][0][0]["label"] == "triangle"


def test_infer_gives_onnxruntimes_answer(url, tmp_path):
    inputs = models.sentences(3, 9)
    for name, array in inputs.items():
        np.save(tmp_path / name, array)
    files = [f"{name}={tmp_path / name}.npy" for name in inputs]
    inferctl("infer", "bert", *files, "--save", tmp_path / "out", url)
    outputs = {file.stem: np.load(file) for file in (tmp_path / "out").iterdir()}
    models.assert_close(outputs, models.oracle(models.bert())(inputs))


@pytest.mark.parametrize(
    ("protocol", "flags"),
    [
        ("gRPC", []),
        ("gRPC", ["--streaming"]),
        ("gRPC", ["--shared-memory"]),
        ("HTTP", []),
        ("HTTP", ["--json-tensors"]),
        ("HTTP", ["--shared-memory"]),
    ],
)
def test_bench_and_the_server_count_alike(server, protocol, flags):
    url = f"{protocol.lower()}://{server.address(protocol)}"
    answered = 'nv_inference_request_success{model="bert"'
    before = server.metric(answered)
    load = ["--concurrency=8", "--duration=1", "--warmup=0", "--length=5:8", "--batch=2"]
    report = inferctl_json("bench", "bert", "--url", url, *load, *flags)
    assert server.metric(answered) - before == report["requests"] + 1  # And the trial request.
    assert report["server"]["batch_size"] >= 2 and report["server"]["compute_ms"] > 0
    assert server.fetch("/v2/systemsharedmemory/status")[2] == b"[]"
    assert not list(Path("/dev/shm").glob("inferctl-*"))


def test_compare_finds_a_server_equal_to_itself(server):
    urls = server.address("gRPC"), f"http://{server.address('HTTP')}"
    report = inferctl_json("compare", *urls, "bert", "--length=5:8", "-n", 4)
    assert {output["relative_l2"] for output in report["outputs"].values()} == {0}
