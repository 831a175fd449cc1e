"""inferctl's inputs, outputs and errors, against a server that is not inferd."""

import json
import socket
import subprocess
import time

import numpy as np
import pytest
from PIL import Image

from tests.client.inferctl import inferctl, inferctl_json

both_protocols = pytest.mark.parametrize("protocol", ["grpc", "http"])
MATRIX = {"x": ("FP32", [-1, 3])}


def sent(server, *args, protocol="grpc"):
    inferctl("infer", "echo", *args, "--url", server.urls[protocol])
    return server.received[-1]


@pytest.mark.parametrize("dtype", ["<f4", ">f4", ">f8", "<f2", ">i2", "u1", "?"])
@pytest.mark.parametrize("order", "CF")
def test_reads_npy_of_any_type_order_and_endianness(plain, tmp_path, dtype, order):
    array = (np.arange(24).reshape(2, 3, 4) % 7).astype(dtype, order=order)
    np.save(tmp_path / "x.npy", array)
    server = plain({"x": ("FP32", [-1, 3, 4])})
    np.testing.assert_array_equal(sent(server, f"x={tmp_path}/x.npy")["x"], array)


@both_protocols
def test_saves_outputs_inside_the_folder(plain, tmp_path, protocol):
    server = plain({"../ids": ("INT64", [-1, 2])})
    values = [[2**63 - 1, -(2**63)]]
    sent(server, f"../ids={json.dumps(values)}", "--save", tmp_path / "out", protocol=protocol)
    (saved,) = tmp_path.rglob("*.npy")
    assert saved.parent.name == "out"
    assert np.load(saved).tolist() == values


@pytest.mark.parametrize(
    "text",
    [
        "[[1, 2, 3]]",
        "\ufeff\r\n[1.0, 2e0,\r\n 3]\r\n\r\n",
        '{"x": [1, 2, 3]}',
        '{"inputs": [{"name": "x", "datatype": "INT32", "shape": [1, 3], "data": [1, 2, 3]}]}',
    ],
)
def test_reads_each_form_of_json(plain, tmp_path, text):
    (tmp_path / "x.json").write_text(text)
    assert sent(plain(MATRIX), tmp_path / "x.json")["x"].tolist() == [[1, 2, 3]]


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("x=[[1, 2], [3]]", "ragged"),
        ("x=[1, 2]", "takes shape [-1, 3], not [2]"),
        ("x=[1, 2, 3.5]", "UINT8 cannot hold 3.5"),
        ("x=[1, 2, 256]", "UINT8 cannot hold 256"),
        ("x=[1, 2,", "line 1, column 7"),
        ("x=" + "[" * 50000 + "]" * 50000, "nested"),
        ("y=[1, 2, 3]", "no input 'y'; it takes x UINT8 [-1, 3]"),
        ("x=missing.npy", "cannot read 'missing.npy'"),
    ],
    ids=lambda text: text[:20],
)
def test_names_the_mistake_in_an_input(plain, argument, message):
    server = plain({"x": ("UINT8", [-1, 3])})
    assert message in inferctl("infer", "echo", argument, "-u", server.urls["grpc"], code=2).stderr
    assert not server.received


@pytest.fixture
def photo():
    noise = np.random.default_rng(0).integers(0, 256, (15, 20, 3), np.uint8)
    return Image.fromarray(noise).resize((200, 150), Image.Resampling.BICUBIC)


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_prepares_an_image_as_pillow_does(plain, tmp_path, photo, suffix):
    path = tmp_path / f"photo.{suffix}"
    photo.save(path)
    got = sent(plain({"x": ("FP32", [-1, 3, 32, 32])}), path, "--imagenet", "--crop", 0.8)["x"]
    crop = Image.open(path).resize((32, 32), Image.Resampling.BILINEAR, box=(40, 15, 160, 135))
    pixels = (got[0].transpose(1, 2, 0) * [0.229, 0.224, 0.225] + [0.485, 0.456, 0.406]) * 255
    np.testing.assert_allclose(pixels, np.asarray(crop), atol=1.01)  # Pillow rounds twice.


def test_fits_an_image_to_the_input(plain, tmp_path, photo):
    path = tmp_path / "photo.png"
    photo.convert("RGBA").save(path)
    whole = ["--size", "200x150"]
    got = sent(plain({"x": ("UINT8", [-1, -1, 3])}), path, *whole, "--bgr")["x"]
    np.testing.assert_array_equal(got, np.asarray(photo)[..., ::-1])
    got = sent(plain({"x": ("FP32", [1, 1, -1, -1])}), path, *whole)["x"]
    np.testing.assert_allclose(got[0, 0] * 255, np.asarray(photo.convert("L")), atol=0.51)


def test_ranks_classes_with_labels(plain, tmp_path):
    labels = tmp_path / "labels.txt"
    labels.write_text("\ufeffcat\r\ndog: big\r\n\r\nbird\r\n")
    url = plain(MATRIX).urls["grpc"]
    command = ["infer", "echo", "x=[[0,2,1],[5,5,0]]", "-u", url, "--top", 2, "--labels", labels]
    top = inferctl_json(*command, "--softmax")["outputs"][0]["top"]
    assert [[c["label"] for c in row] for row in top] == [["dog: big", "bird"], ["cat", "dog: big"]]
    assert top[0][0]["score"] == pytest.approx(np.exp(2) / np.exp([0, 2, 1]).sum())

    labels.write_text("label\ncat\ndog\nbird\n")
    assert "has 4 labels" in inferctl(*command, code=2).stderr


@both_protocols
def test_exit_codes(plain, protocol):
    server = plain(MATRIX)
    url = ["--url", server.urls[protocol]]
    assert "is ready" in inferctl("status", *url).stdout
    assert "x FP32 [-1, 3]" in inferctl("status", "echo", *url).stdout
    assert "no model" in inferctl("status", "other", *url, code=4).stderr
    inferctl("bench", "echo", "--duration", "nan", *url, code=2)

    server.ready = False
    inferctl("ready", *url, code=1)

    server.answer = lambda arrays: time.sleep(1) or arrays
    late = inferctl("infer", "echo", "x=[1,2,3]", "--timeout", 0.3, *url, code=3)
    assert "no reply" in late.stderr

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nowhere = f"{protocol}://127.0.0.1:{closed.getsockname()[1]}"
        assert "cannot connect" in inferctl("status", "--url", nowhere, code=3).stderr


def test_decodes_the_servers_message(plain):
    refused = inferctl("status", "é", "--url", plain(MATRIX).urls["grpc"], code=4)
    assert "no model «é», 100% sure" in refused.stderr


def test_explains_a_port_of_the_other_protocol(plain):
    urls = plain(MATRIX).urls
    wrong = urls["grpc"].replace("grpc", "http")
    assert "gRPC port" in inferctl("status", "--url", wrong, code=3).stderr


@both_protocols
def test_tls_and_token(plain, tmp_path, protocol):
    cert, key, token = tmp_path / "cert.pem", tmp_path / "key.pem", tmp_path / "token"
    subprocess.run(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test "
        f"-addext subjectAltName=IP:127.0.0.1 -out {cert} -keyout {key}".split(),
        check=True,
        capture_output=True,
    )
    token.write_text("secret\r\n")
    url = plain({"x": ("FP32", [-1, 30000])}, token="secret", tls=(cert, key)).urls[protocol]
    identity = ["--cert", cert, "--key", key, "--token-file", token]

    run = ["bench", "echo", "-c", 2, "-d", 0.2, "--warmup", 0]
    assert inferctl_json(*run, "-u", url, "--ca", cert, *identity)["errors"] == 0
    assert "cannot trust" in inferctl("status", "-u", url, *identity, code=4).stderr
    renamed = url.replace("127.0.0.1", "localhost")
    assert "mismatch" in inferctl("status", "-u", renamed, "--ca", cert, *identity, code=4).stderr
    assert "token" in inferctl("status", "-u", url, "--ca", cert, *identity[:4], code=4).stderr


@pytest.mark.parametrize(
    "command", ["status", "ready", "load", "unload", "infer", "bench", "compare"]
)
def test_help_has_an_example(command):
    assert f"  inferctl {command} " in inferctl(command, "--help").stdout.split("Examples:")[1]
