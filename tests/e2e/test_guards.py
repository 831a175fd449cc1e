"""Overload, limits, misbehaving connections, TLS and tokens."""

import gzip
import json
import queue
import resource
import socket
import ssl
import struct
import subprocess
import urllib.request

import grpc
import numpy as np
import pytest
import tritonclient.grpc
from tritonclient.utils import InferenceServerException

from tests.e2e import models, wire
from tests.e2e.process import UNDER_ASAN
from tests.e2e.server import PATIENCE, ROOT, eventually, infer, tensors

X = {"x": np.zeros((1, 4), np.float32)}
PATH = "/v2/models/shift/infer"
BODY = json.dumps(
    {"inputs": [{"name": "x", "shape": [1, 4], "datatype": "FP32", "data": [0] * 4}]}
).encode()
HEAD = f"POST {PATH} HTTP/1.1\r\nHost: test\r\nContent-Length: {len(BODY)}\r\n".encode()


@pytest.fixture(autouse=True)
def served_models(repository):
    models.write(repository, "shift", models.shift(1))
    never_full = "dynamic_batching { max_queue_delay_microseconds: 3600000000 }"
    models.write(repository, "stuck", models.shift(1), never_full)


def connect(server, purpose="HTTP"):
    host, port = server.address(purpose).split(":")
    return socket.create_connection((host, int(port)), PATIENCE)


def read_all(connection):
    with connection.makefile("rb") as stream:
        return stream.read()


def test_overload_is_refused_at_once_and_cancelling_makes_room(serve):
    server = serve("--max-queue-size=20")
    client, errors = server.grpc(), queue.Queue()
    inputs = tensors(tritonclient.grpc, X)
    calls = [
        client.async_infer("stuck", inputs, lambda result, error: errors.put(error))
        for _ in range(100)
    ]
    for _ in range(80):
        assert errors.get(timeout=PATIENCE).status() == "StatusCode.UNAVAILABLE"
    assert server.metric("nv_inference_pending_request_count") == 20
    assert server.fetch("/v2/models/stuck/infer", BODY)[0] == 503
    assert client.is_server_ready()
    assert infer(client, "shift", X)["y"][0, 0] == 1

    for call in calls:
        call.cancel()

    def gets_in():
        with pytest.raises(InferenceServerException) as raised:
            infer(client, "stuck", X, timeout=1000)
        return "Request timeout expired" in raised.value.message()

    eventually(gets_in)
    assert server.metric('nv_inference_exec_count{model="stuck"') == 0


def test_a_deadline_frees_its_place(serve):
    server = serve()
    with pytest.raises(InferenceServerException, match="DEADLINE_EXCEEDED"):
        infer(server.grpc(), "stuck", X, client_timeout=0.2)
    eventually(lambda: server.metric("inferd_queued_bytes") == 0)


def test_sizes_are_limited(serve):
    server = serve("--http-max-input-size=64KiB", "--grpc-max-input-size=64KiB")
    large = {"x": np.zeros((100_000, 4), np.float32)}
    with pytest.raises(InferenceServerException, match="larger than 65536"):
        infer(server.http(), "shift", large)
    with pytest.raises(InferenceServerException, match="larger than max"):
        infer(server.grpc(), "shift", large)
    with pytest.raises(InferenceServerException, match="larger than max"):
        infer(server.grpc(), "shift", large, compression_algorithm="gzip")
    status, _, body = server.fetch(PATH, gzip.compress(b" " * 10**7), {"Content-Encoding": "gzip"})
    assert (status, b"expands past" in body) == (400, True)
    assert server.fetch(PATH, BODY)[0] == 200


def test_a_damaged_grpc_message(serve):
    with grpc.insecure_channel(serve().address("gRPC")) as channel:
        call = channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")
        for message in (b"\xff\xff\xff", b"\x2a\x00" * 10**6):
            with pytest.raises(grpc.RpcError) as raised:
                call(message)
            assert raised.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def cap_memory(server, more):
    limit = server.memory("VmData") + more
    resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (limit, limit))


def test_what_would_expand_is_refused_under_a_cap_on_memory(repository, serve):
    models.write(repository, "square", square_model())
    server = serve("--memory-budget=64MiB")
    assert infer(server.grpc(), "square", {"x": np.ones(3, np.float32)})["y"].shape == (3, 3)
    if not UNDER_ASAN:
        cap_memory(server, 500 * 10**6)
    fields = wire.field(15, b"") * 2 * 10**7  # Over a gigabyte once parsed.
    service = "/inference.GRPCInferenceService/"
    hostile = [
        (wire.INFER, fields),
        (wire.INFER, wire.field(4, wire.field(2, fields))),  # In the value of a parameter.
        (wire.INFER, wire.field(5, wire.field(3, bytes(7 * 10**7)))),  # A shape.
        (wire.INFER, wire.infer_request("shift", "x", "FP32", [2**62, 4], b"")),
        (wire.INFER, wire.infer_request("square", "x", "FP32", [20000], bytes(80000))),
        (service + "ModelMetadata", fields),
        ("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", fields),
    ]
    with grpc.insecure_channel(server.address("gRPC")) as channel:
        for path, message in hostile:
            with pytest.raises(grpc.RpcError) as raised:
                channel.unary_unary(path)(message, timeout=30)
            assert raised.value.code() == grpc.StatusCode.INVALID_ARGUMENT, raised.value
        assert channel.unary_unary(service + "ServerLive")(fields, timeout=30) == b"\x08\x01"
    deep = b'{"inputs":[{"datatype":"FP32","data":' + b"[" * 10**6
    wide = b'{"inputs":[' + b'{"shape":[]},' * 10**6
    for body in deep, wide:
        assert server.fetch(PATH, body)[0] == 400
    assert server.fetch(PATH, BODY)[0] == 200


def square_model():
    """The product of each pair of x, so that a small request has a large reply."""
    b = models.Builder()
    x = b.input("x", models.FLOAT, ["n"])
    return b.finish(y=(b.Mul(b.Unsqueeze(x, [1]), x), models.FLOAT, ["n", "n"]))


def call_without_reading(server, path, message):
    """Speaks HTTP/2 itself, since a gRPC client would read the reply."""

    def frame(kind, flags, stream, payload):
        return len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, stream) + payload

    headers = {":method": "POST", ":scheme": "http", ":path": path, ":authority": "test"}
    headers |= {"content-type": "application/grpc", "te": "trailers"}
    block = b"".join(
        bytes([0, len(name)]) + name.encode() + bytes([len(value)]) + value.encode()
        for name, value in headers.items()
    )
    data, header, settings, end_stream, end_headers = 0, 1, 4, 1, 4
    connection = connect(server, "gRPC")
    connection.sendall(
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
        + frame(settings, 0, 0, b"")
        + frame(header, end_headers, 1, block)
        + frame(data, end_stream, 1, struct.pack(">BI", 0, len(message)) + message)
    )
    return connection


@pytest.mark.parametrize("path", [wire.INFER, wire.STREAM_INFER, "/v2/models/square/infer"])
def test_unread_replies_are_bounded(repository, serve, path):
    models.write(repository, "square", square_model())
    server = serve("--max-queue-bytes=1MiB")
    x = np.ones(2048, np.float32)  # The reply has 16 MiB, which no socket buffers.
    if path.startswith("/v2"):
        client, deaf = server.http(), connect(server)
        tensor = {"name": "x", "datatype": "FP32", "shape": x.shape, "data": x.tolist()}
        body = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}})
        head = f"POST {path} HTTP/1.1\r\nHost: test\r\nContent-Length: {len(body)}\r\n\r\n"
        deaf.sendall((head + body).encode())
    else:
        message = wire.infer_request("square", "x", "FP32", x.shape, x.tobytes())
        client, deaf = server.grpc(), call_without_reading(server, path, message)

    def refusal():
        try:
            infer(client, "shift", X)
        except InferenceServerException as error:
            return str(error)

    with deaf:
        assert "16.0 MiB of replies unread" in eventually(refusal)
    eventually(lambda: not refusal())


def test_all_of_a_message_counts_as_queued(serve):
    server = serve("--max-queue-bytes=1MiB")
    client, inputs = server.grpc(), tensors(tritonclient.grpc, X)
    waiting = client.async_infer("stuck", inputs, lambda **_: None, request_id="a" * 2**20)
    eventually(lambda: server.metric("inferd_queued_bytes") > 0)
    with pytest.raises(InferenceServerException, match="UNAVAILABLE"):
        infer(client, "shift", X)
    waiting.cancel()


def test_kill_9_while_the_cache_is_written_does_not_harm_the_next_start(launch, serve, tmp_path):
    cache = tmp_path / "cache"
    first = launch(cache=cache)
    while not any(path.is_file() for path in cache.rglob("*")):
        assert first.process.poll() is None, first.log
    first.process.kill()
    assert infer(serve(cache=cache).grpc(), "shift", X)["y"][0, 0] == 1


@pytest.mark.parametrize("backend", ["auto", "vulkan", "opencl"])
def test_a_missing_driver_gives_one_line(launch, tmp_path, backend):
    nowhere = dict.fromkeys(["VK_DRIVER_FILES", "OCL_ICD_VENDORS"], str(tmp_path / "none"))
    server = launch(backend=backend, env=nowhere)
    assert server.process.wait(PATIENCE) == 1
    _version, line = server.log.splitlines()
    assert "driver offers a device" in line


def test_odd_but_valid_http(serve):
    server = serve()
    with connect(server) as half_closed:
        half_closed.sendall((HEAD + b"\r\n" + BODY) * 2)
        half_closed.shutdown(socket.SHUT_WR)
        assert read_all(half_closed).count(b"HTTP/1.1 200") == 2
    with connect(server) as careful:
        careful.sendall(HEAD + b"Expect: 100-continue\r\nConnection: close\r\n\r\n")
        assert careful.recv(100).startswith(b"HTTP/1.1 100")
        careful.sendall(BODY)
        assert read_all(careful).startswith(b"HTTP/1.1 200")
    assert server.fetch(PATH, iter([BODY[:10], BODY[10:]]))[0] == 200  # Chunked.


def test_slow_and_broken_connections_are_closed(serve):
    server = serve("--http-timeout-secs=0.3")
    for start in (b"", HEAD, HEAD + b"\r\n" + BODY[:10]):
        with connect(server) as slow:
            slow.sendall(start)
            assert read_all(slow) == b""
    with connect(server) as broken:
        broken.sendall(b"\x16\x03\x01 not HTTP\r\n\r\n")
        assert read_all(broken).startswith(b"HTTP/1.1 400")


def test_connections_are_limited(serve):
    server = serve("--max-connections=2", "--http-timeout-secs=3600")
    with connect(server) as first, connect(server), connect(server) as third:
        assert read_all(third) == b""
        first.sendall(HEAD + b"Connection: close\r\n\r\n" + BODY)
        assert read_all(first).startswith(b"HTTP/1.1 200")


def test_names_stay_text_in_the_log(serve):
    server = serve("--log-verbose=1")
    with pytest.raises(InferenceServerException):
        infer(server.grpc(), "a\nforged \x1b[2J", X)
    assert r"'a\x0aforged \x1b[2J'" in server.log


@pytest.mark.parametrize("protocol", ["grpc", "http"])
def test_tokens(serve, tmp_path, protocol):
    (tmp_path / "user").write_bytes(b"\xef\xbb\xbfuser-token\r\n")
    (tmp_path / "admin").write_text("admin-token")
    flags = [f"--token-file={tmp_path}/user", f"--admin-token-file={tmp_path}/admin"]
    server = serve("--model-control-mode=explicit", *flags)
    client = getattr(server, protocol)()
    user, admin, wrong = (
        {"authorization": f"Bearer {who}-token"} for who in ("user", "admin", "usex")
    )
    assert client.is_server_ready()
    with pytest.raises(InferenceServerException, match="403|PERMISSION_DENIED"):
        client.load_model("shift", headers=user)
    client.load_model("shift", headers=admin)
    assert infer(client, "shift", X, headers=user)["y"][0, 0] == 1
    for headers in (None, wrong):
        with pytest.raises(InferenceServerException, match="401|UNAUTHENTICATED"):
            infer(client, "shift", X, headers=headers)
        with pytest.raises(InferenceServerException, match="401|UNAUTHENTICATED"):
            client.get_model_config("shift", headers=headers)
    if protocol == "grpc":
        errors = queue.Queue()
        client.start_stream(lambda result, error: errors.put(error))
        assert errors.get(timeout=PATIENCE).status() == "StatusCode.UNAUTHENTICATED"


def certificate(folder, name):
    """Returns the files of a self-signed certificate for loopback, and of its key."""
    files = str(folder / f"{name}.pem"), str(folder / f"{name}.key")
    command = [ROOT / "build/env/bin/openssl", "req", "-x509", "-noenc", "-newkey", "ec"]
    command += ["-pkeyopt", "ec_paramgen_curve:P-256", "-subj", f"/CN={name}"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-out", files[0], "-keyout", files[1]]
    subprocess.run(command, check=True, capture_output=True)
    return files


@pytest.mark.parametrize("mutual", [False, True])
def test_tls(serve, tmp_path, mutual):
    own, known, stranger = (certificate(tmp_path, name) for name in ("own", "known", "stranger"))
    flags = [
        f"--tls-cert={own[0]}",
        f"--tls-key={own[1]}",
        *[f"--tls-client-ca={known[0]}"] * mutual,
    ]
    server = serve(*flags)

    def over_grpc(chain=None, key=None):
        client = server.grpc(
            ssl=True, root_certificates=own[0], certificate_chain=chain, private_key=key
        )
        assert infer(client, "shift", X)["y"][0, 0] == 1

    def over_http(*files):
        context = ssl.create_default_context(cafile=own[0])
        if files:
            context.load_cert_chain(*files)
        handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
        with urllib.request.build_opener(*handlers).open(
            f"https://{server.address('HTTP')}{PATH}", BODY
        ) as reply:
            assert json.load(reply)["outputs"][0]["data"][0] == 1

    for ask in (over_grpc, over_http):
        ask(*known * mutual)
        for files in [(), stranger] * mutual:
            with pytest.raises((InferenceServerException, OSError)):
                ask(*files)
    with pytest.raises(InferenceServerException):
        infer(server.grpc(), "shift", X)
