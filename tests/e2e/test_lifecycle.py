"""Loading, reloading and evicting under load, and how the process starts and stops."""

import json
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

from tests.e2e import models
from tests.e2e.process import UNDER_ASAN
from tests.e2e.server import INFERD, PATIENCE, eventually, infer

X = {"x": np.zeros((1, 4), np.float32)}
NEVER_FULL = "dynamic_batching { max_queue_delay_microseconds: 3600000000 }"


def amount(client, model="shift"):
    return infer(client, model, X)["y"][0, 0]


def states(client):
    return {model["name"]: model.get("state") for model in client.get_model_repository_index()}


@contextmanager
def load_on(call, callers=3):
    """Repeats `call` on other threads meanwhile, and raises what it raises."""
    stop = threading.Event()

    def repeat():
        while not stop.wait(0.001):
            call()

    with ThreadPoolExecutor(callers) as threads:
        running = [threads.submit(repeat) for _ in range(callers)]
        try:
            yield
        finally:
            stop.set()
    for caller in running:
        caller.result()


def test_load_and_unload(repository, serve):
    models.write(repository, "shift", models.shift(1))
    server = serve("--model-control-mode=explicit")
    http, over_grpc = server.http(), server.grpc()
    assert http.get_model_repository_index() == [{"name": "shift"}]
    http.load_model("shift", config=json.dumps({"max_batch_size": 3}))
    assert over_grpc.get_model_config("shift").config.max_batch_size == 3
    assert over_grpc.get_model_repository_index().models[0].state == "READY"
    assert amount(http) == 1
    over_grpc.unload_model("shift")
    assert states(http) == {"shift": "UNAVAILABLE"}
    assert not http.is_model_ready("shift")
    assert http.is_server_ready()
    with pytest.raises(InferenceServerException, match="failed to load 'absent'"):
        http.load_model("absent")


def test_100_reloads_fail_no_request(repository, serve):
    models.write(repository, "shift", models.shift(0))
    server = serve("--model-control-mode=explicit", "--load-model=*")
    client = server.grpc()
    loaded = 0

    def ask():
        oldest = loaded
        assert amount(client) >= oldest

    with load_on(ask):
        for number in range(1, 101):
            models.write(repository, "shift", models.shift(number))
            client.load_model("shift")
            loaded = number
    assert amount(client) == 100


def test_a_half_copied_version_is_picked_up_once_whole(repository, serve):
    models.write(repository, "shift", models.shift(1))
    server = serve("--model-control-mode=poll", "--repository-poll-secs=0.05")
    client, whole = server.grpc(), models.shift(2)
    with load_on(lambda: amount(client)):
        models.write(repository, "shift", whole[: len(whole) // 2], version=2)
        server.await_log("failed to load 'shift': version 2")
        assert amount(client) == 1
        assert client.is_server_ready()
        (repository / "shift/2/model.onnx").write_bytes(whole)
        eventually(lambda: amount(client) == 2)


def test_50_models_rotate_through_a_budget_for_5(repository, serve):
    for number in range(50):
        models.write(repository, f"m{number}", models.table(number, rows=1024))
    models.write(repository, "huge", models.table(0, rows=8192))
    server = serve("--model-control-mode=on-demand", "--memory-budget=5900KiB")
    client = server.grpc()

    def rotate(start):
        for number in np.roll(np.arange(50), start):
            assert (
                infer(client, f"m{number}", {"index": np.array([[7]])})["y"] == 7 + number
            ).all()

    def watch():
        assert server.metric("inferd_device_memory_used_bytes") <= 5900 * 1024

    with load_on(watch, callers=1), ThreadPoolExecutor(8) as callers:
        list(callers.map(rotate, range(0, 48, 6)))
    assert 1 <= list(states(server.http()).values()).count("READY") <= 5
    assert server.metric("inferd_model_evictions_total") >= 45
    with pytest.raises(InferenceServerException, match="does not fit in the memory budget"):
        infer(client, "huge", {"index": np.array([[7]])})


def test_500_loads_give_back_their_memory(repository, serve):
    models.write(repository, "good", models.table(0, rows=64))
    models.write(repository, "bad", models.table(0, rows=64), 'input { name: "other" }')
    server = serve("--model-control-mode=explicit")
    client = server.grpc()
    idle = server.metric("inferd_device_memory_used_bytes")
    resident = []
    for _ in range(250):
        client.load_model("good")
        client.unload_model("good")
        with pytest.raises(InferenceServerException, match="no input 'other'"):
            client.load_model("bad")
        resident.append(server.resident_bytes())
    assert server.metric("inferd_device_memory_used_bytes") == idle
    assert UNDER_ASAN or min(resident[-25:]) - min(resident[25:50]) < 8 << 20


def test_two_devices(repository, serve):
    models.write(repository, "both", models.shift(1))
    models.write(repository, "second", models.shift(2), "instance_group { kind: KIND_GPU gpus: 1 }")
    client = serve("--device=0,0").grpc()
    with ThreadPoolExecutor(8) as callers:
        assert (
            list(callers.map(lambda m: amount(client, m), ["both", "second"] * 50)) == [1, 2] * 50
        )
    statistics = client.get_inference_statistics().model_stats
    devices = {model.name: [usage.id for usage in model.memory_usage] for model in statistics}
    assert devices == {"both": [0, 1], "second": [1]}


def test_a_second_start_compiles_nothing(repository, serve, tmp_path):
    models.write(repository, "shift", models.shift(1))
    counts = [
        serve(cache=tmp_path / "cache").metric("inferd_compiled_kernels_total") for _ in range(2)
    ]
    assert counts[0] > counts[1] == 0


def test_sigterm_answers_what_was_accepted(repository, serve):
    models.write(repository, "shift", models.shift(1), NEVER_FULL)
    server = serve()
    body = json.dumps(
        {"inputs": [{"name": "x", "shape": [1, 4], "datatype": "FP32", "data": [0] * 4}]}
    )
    client, idle_stream = server.grpc(), server.grpc()
    idle_stream.start_stream(lambda result, error: None)
    with ThreadPoolExecutor(8) as callers:
        over_grpc = [callers.submit(amount, client) for _ in range(4)]
        over_http = [
            callers.submit(server.fetch, "/v2/models/shift/infer", body.encode()) for _ in range(4)
        ]
        eventually(lambda: server.metric("nv_inference_pending_request_count") == 8)
        server.process.send_signal(signal.SIGTERM)
    assert [answer.result() for answer in over_grpc] == [1] * 4
    assert [answer.result()[0] for answer in over_http] == [200] * 4
    assert server.process.wait(PATIENCE) == 0


def test_sigterm_turns_callers_away_without_refusing_a_request(repository, serve):
    """A proxy tries another server after a failure to connect, and after no other."""
    models.write(repository, "shift", models.shift(1))
    server = serve()
    client = server.grpc()

    def call_until_failure():
        with pytest.raises(InferenceServerException, match="failed to connect"):
            eventually(lambda: not all(amount(client) for _ in range(1000)))

    with ThreadPoolExecutor(8) as callers:
        running = [callers.submit(call_until_failure) for _ in range(8)]
        eventually(lambda: server.metric("nv_inference_request_success") > 100)
        server.process.send_signal(signal.SIGTERM)
    for caller in running:
        caller.result()
    assert server.process.wait(PATIENCE) == 0
    assert "calls that arrive now may fail" not in server.log


def test_sigterm_can_turn_readiness_off_first(repository, serve):
    models.write(repository, "shift", models.shift(1))
    server = serve("--exit-delay-secs=3600")
    client = server.grpc()
    server.process.send_signal(signal.SIGTERM)
    eventually(lambda: not client.is_server_ready())
    assert amount(client) == 1


def test_a_broken_model_stops_the_start_unless_told_otherwise(repository, launch, serve):
    models.write(repository, "shift", models.shift(1))
    models.write(repository, "broken", b"version https://git-lfs.github.com/spec/v1\n")
    strict = launch()
    assert strict.process.wait(PATIENCE) == 1
    assert "failed to load 'broken'" in strict.log
    client = serve("--exit-on-error=false").grpc()
    assert amount(client) == 1
    assert client.is_server_live()
    assert not client.is_server_ready()


@pytest.mark.parametrize("flag", ["--grpc-port", "--http-port", "--metrics-port"])
def test_a_taken_port_gives_one_line(flag, launch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        server = launch(f"{flag}={port}", "--log-info=false", "--log-warning=false")
        assert server.process.wait(PATIENCE) == 1
    [line] = server.log.splitlines()
    assert f"127.0.0.1:{port}" in line


def test_systemd_hears_of_readiness(repository, launch, tmp_path):
    models.write(repository, "shift", models.shift(1))
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(tmp_path / "notify"))
        systemd.settimeout(PATIENCE)
        server = launch(env={"NOTIFY_SOCKET": str(tmp_path / "notify")})
        assert systemd.recv(100) == b"READY=1"
        assert server.grpc().is_model_ready("shift")


def test_a_triton_launch_line(repository, serve, launch):
    models.write(repository, "shift", models.shift(1))
    flags = (
        "--allow-grpc=true --allow-http 1 --strict-model-config=false --log-verbose=1 --id=triton "
        "--disable-auto-complete-config --pinned-memory-pool-byte-size 1000 --log-format=json "
        "--backend-config=onnxruntime,default-max-batch-size=8"
    )
    server = serve(*flags.split())
    assert server.grpc().get_model_config("shift").config.max_batch_size == 8
    assert server.grpc().get_server_metadata().name == "triton"
    messages = [json.loads(line)["message"] for line in server.log.splitlines()]
    assert sum("--pinned-memory-pool-byte-size" in message for message in messages) == 1
    refused = launch("--http-restricted-api=model-repository:key=value")
    assert refused.process.wait(PATIENCE) == 2
    assert "--admin-token-file" in refused.log


def test_padding_is_refused_where_it_changes_answers(repository, launch):
    pad = 'parameters { key: "inferd.pad_to_longest" value { string_value: "true" } }'
    models.write(repository, "mean", models.mean(), pad)
    launch().await_log("does not suit this model: output 'y' changes")


def test_check_gives_each_verdict(repository):
    models.write(repository, "tuned", models.shift(1), "response_cache { enable: true }")
    models.write(repository, "stateful", models.shift(1), "sequence_batching {}")
    models.write(
        repository, "wrong", models.shift(1), 'max_batch_size: 2 input { name: "x" dims: 5 }'
    )
    models.write(repository, "text", models.unsupported())
    done = subprocess.run(
        [INFERD, "check", repository], capture_output=True, text=True, timeout=PATIENCE
    )
    assert done.returncode == 1
    for words in ("ignores response_cache", "sequence_batching", "[-1,5]", "StringNormalizer"):
        assert words in done.stdout


def test_a_lone_file(tmp_path, serve):
    (tmp_path / "lone.onnx").write_bytes(models.shift(3))
    assert amount(serve(tmp_path / "lone.onnx").grpc(), "lone") == 3
