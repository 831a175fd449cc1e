"""The protocol's calls and extensions, through NVIDIA's clients and plain HTTP."""

import asyncio
import csv
import gzip
import json
import os
import queue
import subprocess

import grpc
import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.grpc.aio
import tritonclient.http
import tritonclient.http.aio
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException, shared_memory

from tests.e2e import models
from tests.e2e.server import PATIENCE, ROOT, Server, arrays, infer, tensors

X = np.arange(8, dtype=np.float32).reshape(2, 4)
Y = models.shifted(X, 1)
TYPES = ["bool", "uint8", "int8", "int32", "int64", "float16", "float32"]


@pytest.fixture(scope="module")
def server(cache, tmp_path_factory):
    repository = tmp_path_factory.mktemp("models")
    labels = 'output { name: "y" label_filename: "labels.txt" }'
    models.write(repository, "shift", models.shift(1), labels)
    (repository / "shift/labels.txt").write_text("\na\nb\n\nc\nd\n")
    models.write(repository, "echo", models.echo(TYPES))
    with Server(repository, "--allow-client-shm=true", cache=cache) as running:
        yield running.await_ready()


@pytest.fixture(params=["grpc", "http"])
def protocol(request):
    return getattr(tritonclient, request.param)


@pytest.fixture
def client(server, protocol):
    return server.grpc() if protocol is tritonclient.grpc else server.http()


def test_health(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("shift")
    assert client.is_model_ready("shift", "1")
    assert not client.is_model_ready("shift", "2")
    assert not client.is_model_ready("unknown")


def test_metadata_and_config(server):
    http, over_grpc = server.http(), server.grpc()
    assert "statistics" in http.get_server_metadata()["extensions"]
    metadata = http.get_model_metadata("shift")
    assert metadata["versions"] == ["1"]
    assert metadata["platform"] == "onnxruntime_onnx"
    assert metadata["inputs"] == [{"name": "x", "datatype": "FP32", "shape": [-1, 4]}]
    assert list(over_grpc.get_model_metadata("shift").outputs[0].shape) == [-1, 4]
    config = http.get_model_config("shift")
    assert config["input"][0]["dims"] == [4]
    assert config["input"][0]["data_type"] == "TYPE_FP32"
    assert config["input"][0]["optional"] is False
    assert config["max_batch_size"] == over_grpc.get_model_config("shift").config.max_batch_size > 4


def test_every_type_comes_back(client):
    inputs = {f"in_{dtype}": np.array([[0, 100], [7, 0]]).astype(dtype) for dtype in TYPES}
    outputs = infer(client, "echo", inputs)
    for dtype in TYPES:
        np.testing.assert_array_equal(
            outputs[f"out_{dtype}"], inputs[f"in_{dtype}"][:, ::-1], strict=True
        )


def test_an_empty_batch(client):
    assert infer(client, "shift", {"x": X[:0]})["y"].shape == (0, 4)


def test_typed_contents(server):
    request = service_pb2.ModelInferRequest(model_name="shift", id="mine")
    request.inputs.add(name="x", datatype="FP32", shape=X.shape).contents.fp32_contents.extend(
        X.flat
    )
    with grpc.insecure_channel(server.address("gRPC")) as channel:
        response = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(request)
    assert (response.id, response.model_version) == ("mine", "1")
    assert response.raw_output_contents == [Y.tobytes()]


def test_a_mistake_names_the_tensor(client):
    with pytest.raises(
        InferenceServerException, match=r"'x': expected \[-1,4\], got \[4,2\]"
    ) as raised:
        infer(client, "shift", {"x": X.reshape(4, 2)})
    assert raised.value.status() in ("400", "StatusCode.INVALID_ARGUMENT")
    with pytest.raises(InferenceServerException, match="unknown model: 'other'") as raised:
        infer(client, "other", {"x": X})
    assert raised.value.status() in ("404", "StatusCode.NOT_FOUND")


def test_classification(client, protocol):
    wanted = [protocol.InferRequestedOutput("y", class_count=2)]
    classes = infer(client, "shift", {"x": X}, outputs=wanted)["y"]
    assert classes.tolist() == [
        [b"4.375000:3:d", b"3.250000:2:c"],
        [b"8.375000:3:d", b"7.250000:2:c"],
    ]


@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_compression(server, algorithm):
    both_ways = {
        "request_compression_algorithm": algorithm,
        "response_compression_algorithm": algorithm,
    }
    np.testing.assert_array_equal(infer(server.http(), "shift", {"x": X}, **both_ways)["y"], Y)
    outputs = infer(server.grpc(), "shift", {"x": X}, compression_algorithm=algorithm)
    np.testing.assert_array_equal(outputs["y"], Y)


def test_plain_json(server):
    request = {
        "id": 'a"b',
        "inputs": [{"name": "x", "shape": [2, 4], "datatype": "FP32", "data": X.tolist()}],
    }
    path = "/v2/models/shift/versions/1/infer"
    status, _, body = server.fetch(path, json.dumps(request).encode(), {"Accept-Encoding": "gzip"})
    assert status == 200
    assert json.loads(gzip.decompress(body)) == {
        "id": 'a"b',
        "model_name": "shift",
        "model_version": "1",
        "outputs": [{"name": "y", "datatype": "FP32", "shape": [2, 4], "data": Y.ravel().tolist()}],
    }
    assert server.fetch(path)[0] == 405
    assert server.fetch("/v2/nothing")[0] == 404
    assert server.fetch(path, b"{}", {"Content-Encoding": "br"})[0] == 501


def test_raw_body(server):
    length = "Inference-Header-Content-Length"
    _, headers, body = server.fetch("/v2/models/shift/infer", X[0].tobytes(), {length: "0"})
    assert body[int(headers[length]) :] == Y[0].tobytes()


def test_a_stream_answers_in_order_and_outlives_an_error(server):
    client, replies = server.grpc(), queue.Queue()
    client.start_stream(lambda result, error: replies.put(error or result))
    for i in range(200):
        inputs = tensors(tritonclient.grpc, {"z" if i == 9 else "x": X + i})
        client.async_stream_infer("shift", inputs, request_id=str(i))
    for i in range(200):
        reply = replies.get(timeout=PATIENCE)
        if i == 9:
            assert "'z'" in reply.message()
        else:
            assert reply.get_response().id == str(i)
            np.testing.assert_array_equal(reply.as_numpy("y"), Y + i)
    client.stop_stream()


def test_a_stream_can_end_at_an_error(server):
    client, errors = server.grpc(), queue.Queue()
    client.start_stream(
        lambda result, error: errors.put(error), headers={"triton_grpc_error": "true"}
    )
    client.async_stream_infer("other", tensors(tritonclient.grpc, {"x": X}))
    assert errors.get(timeout=PATIENCE).status() == "StatusCode.NOT_FOUND"


def test_asyncio(server, protocol):
    async def ask():
        address = server.address("gRPC" if protocol is tritonclient.grpc else "HTTP")
        async with protocol.aio.InferenceServerClient(address) as client:
            assert await client.get_model_metadata("shift")
            calls = [client.infer("shift", tensors(protocol, {"x": X + i})) for i in range(16)]
            return await asyncio.gather(*calls)

    for i, result in enumerate(asyncio.run(ask())):
        np.testing.assert_array_equal(arrays(result)["y"], Y + i)


def test_a_call_that_inferd_lacks_says_so(client):
    with pytest.raises(InferenceServerException, match="no CUDA shared memory, tracing"):
        client.get_trace_settings()


def test_shared_memory(client, protocol):
    key = f"/inferd-e2e-{os.getpid()}"
    region = shared_memory.create_shared_memory_region("both", key, 2 * X.nbytes)
    try:
        shared_memory.set_shared_memory_region(region, [X])
        client.unregister_cuda_shared_memory()
        client.register_system_shared_memory("both", key, 2 * X.nbytes)
        assert key in str(client.get_system_shared_memory_status())
        x, y = protocol.InferInput("x", list(X.shape), "FP32"), protocol.InferRequestedOutput("y")
        x.set_shared_memory("both", X.nbytes)
        y.set_shared_memory("both", X.nbytes, offset=X.nbytes)
        client.infer("shift", [x], outputs=[y])
        written = shared_memory.get_contents_as_numpy(region, np.float32, X.shape, X.nbytes).copy()
        np.testing.assert_array_equal(written, Y)
        client.unregister_system_shared_memory()
        with pytest.raises(InferenceServerException, match="Unable to find"):
            client.infer("shift", [x])
    finally:
        shared_memory.destroy_shared_memory_region(region)


def test_statistics_and_metrics_count_requests_and_items(server):
    def counts():
        statistics = server.http().get_inference_statistics("shift")["model_stats"][0]
        return np.array(
            [
                statistics["inference_stats"]["success"]["count"],
                statistics["inference_count"],
                server.metric('nv_inference_request_success{model="shift",version="1"}'),
                server.metric('nv_inference_count{model="shift"'),
                server.metric('inferd_request_duration_seconds_count{model="shift"'),
            ]
        )

    before = counts()
    infer(server.grpc(), "shift", {"x": X})
    assert (counts() - before).tolist() == [1, 2, 1, 2, 1]
    assert server.metric("nv_gpu_memory_used_bytes{gpu_uuid=") > 0


def test_grpc_health_and_reflection(server):
    with grpc.insecure_channel(server.address("gRPC")) as channel:
        assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == b"\x08\x01"  # SERVING
        reflect = channel.stream_stream("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo")
        service = b"inference.GRPCInferenceService"
        list_services, find_symbol = b"\x3a\x00", bytes([0x22, len(service)]) + service
        listing, descriptors = reflect(iter([list_services, find_symbol]))
    assert service in listing
    assert b"grpc.health.v1.Health" in listing
    assert b"ModelInferRequest" in descriptors
    assert b"ModelDynamicBatching" in descriptors


@pytest.mark.parametrize(
    "mode",
    [
        "-i http",
        "-i grpc",
        "-i grpc --streaming",
        "-i grpc --shared-memory system",
        "-i http --input-tensor-format json --output-tensor-format json",
    ],
)
def test_perf_analyzer(server, mode, tmp_path):
    home = ROOT / "build/perf_analyzer"
    if not home.exists():
        pytest.skip("`make test` installs perf_analyzer, on x86-64")
    glibc = home / "x86_64-conda-linux-gnu/sysroot/lib64"
    command = [glibc / "ld-linux-x86-64.so.2", "--library-path", f"{glibc}:{ROOT}/build/env/lib"]
    command += [home / "wheel/perf_analyzer/bin/perf_analyzer", "-m", "shift", *mode.split()]
    command += [
        "-u",
        server.address("gRPC" if "grpc" in mode else "HTTP"),
        "-f",
        tmp_path / "out.csv",
    ]
    command += [
        "--concurrency-range=4",
        "--request-count=200",
        "--verbose-csv",
        "--collect-metrics",
    ]
    command += [f"--metrics-url={server.address('metrics')}/metrics"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stdout + done.stderr
    [row] = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    assert float(row["Inferences/Second"]) > 0
    assert float(row["Server Compute Infer"]) > 0
