"""inferctl bench and compare, against a server whose behaviour the test decides."""

import csv
import itertools
import signal
import subprocess
import threading
import time

import numpy as np
import pytest

from tests.client.inferctl import INFERCTL, inferctl, inferctl_json
from tests.client.plain_server import Refusal

VECTOR = {"x": ("FP32", [-1, 4])}
TOKENS = dict.fromkeys(
    ["input_ids", "attention_mask", "token_type_ids", "position_ids"], ("INT64", [-1, -1])
)
each_transport = pytest.mark.parametrize(
    ("protocol", "flags"), [("grpc", []), ("grpc", ["--streaming"]), ("http", [])]
)


def bench(server, *args, protocol="grpc", seconds=0.5, code=0):
    url = server.urls[protocol]
    return inferctl_json("bench", "echo", "-u", url, "-d", seconds, "--warmup", 0, *args, code=code)


def one_at_a_time(seconds):
    lock = threading.Lock()

    def answer(arrays):
        with lock:
            time.sleep(seconds)
        return arrays

    return answer


@each_transport
def test_counts_every_request_and_failure(plain, protocol, flags):
    server = plain(VECTOR)
    count = itertools.count(1)

    def fail_every_fifth(arrays):
        if next(count) % 5 == 0:
            raise Refusal("out of luck")
        return arrays

    server.answer = fail_every_fifth
    report = bench(server, "-c", 4, *flags, protocol=protocol, code=1)
    assert report["requests"] == len(server.received) - 1  # One trial request comes first.
    assert report["errors"] == len(server.received) // 5 > 0
    assert "out of luck" in report["warnings"][0]


@pytest.mark.parametrize("protocol", ["grpc", "http"])
def test_closed_loop_holds_its_concurrency(plain, protocol):
    server = plain(VECTOR)
    lock, inside, peaks = threading.Lock(), set(), []

    def answer(arrays):
        with lock:
            inside.add(id(arrays))
            peaks.append(len(inside))
        time.sleep(0.2)
        with lock:
            inside.remove(id(arrays))
        return arrays

    server.answer = answer
    report = bench(server, "-c", 7, "--threads", 3, protocol=protocol, seconds=1)
    assert max(peaks) == 7
    assert report["latency_ms"]["min"] >= 200
    assert 0 < report["throughput"] <= 7 / 0.2


@pytest.mark.parametrize(("arrivals", "slack"), [([], 0.05), (["--poisson"], 0.3)])
def test_open_loop_sends_at_its_rate(plain, arrivals, slack):
    report = bench(plain(VECTOR), "--rate", 100, "--threads", 2, *arrivals, seconds=1.5)
    assert report["requests"] == pytest.approx(150, rel=slack)


def test_open_loop_counts_latency_from_when_a_request_was_due(plain):
    server = plain(VECTOR)
    server.answer = one_at_a_time(0.05)
    report = bench(server, "--rate", 100, "--max-in-flight", 1, seconds=1)
    # No request spends much over 50 ms on the wire, but the last waits most of the run to leave.
    assert report["latency_ms"]["max"] > 600
    assert report["requests"] + report["unsent"] == pytest.approx(100, abs=10)
    assert "never sent" in report["warnings"][-1]


def test_follows_a_server_that_retires_its_connections(plain):
    server = plain(VECTOR, grpc_options=[("grpc.max_connection_age_ms", 100)])
    assert bench(server, "-c", 8, seconds=1)["errors"] == 0


@each_transport
def test_a_request_that_never_returns_is_an_error(plain, protocol, flags):
    server = plain(VECTOR)
    server.answer = lambda arrays: time.sleep(2 * (len(server.received) == 2)) or arrays
    report = bench(server, "--timeout", 0.8, *flags, protocol=protocol, seconds=0.2, code=1)
    assert report["failures"]["DEADLINE_EXCEEDED"]["count"] == 1


def test_generates_valid_tokens_over_a_range_of_lengths(plain):
    server = plain(TOKENS)
    bench(server, "--length", "3:9", "--batch", 2, "--vocabulary", 5, "-c", 2)
    lengths = set()
    for arrays in server.received:
        (shape,) = {array.shape for array in arrays.values()}
        lengths.add(shape[1])
        assert shape[0] == 2
        assert np.isin(arrays["input_ids"], [1, 2, 3, 4]).all()
        assert arrays["attention_mask"].all() and not arrays["token_type_ids"].any()
        assert (arrays["position_ids"] == np.arange(shape[1])).all()
    assert len(lengths) > 2 and lengths <= set(range(3, 10))


def test_a_given_input_sets_the_length_of_the_others(plain):
    server = plain(TOKENS)
    bench(server, "input_ids=[7,8,9]", "--batch", 2, seconds=0.2)
    assert server.received[-1]["input_ids"].tolist() == [[7, 8, 9]] * 2
    assert server.received[-1]["attention_mask"].shape == (2, 3)


def test_sweep_writes_every_report(plain, tmp_path):
    server = plain({"<b>x": ("FP32", [-1, 4])})
    table, page = tmp_path / "r.csv", tmp_path / "r.html"
    report = bench(server, "-c", "1:3", "--csv", table, "--html", page, seconds=0.2)
    rows = list(csv.DictReader(table.read_text().splitlines()))
    assert [row["concurrency"] for row in rows] == ["1", "2", "3"]
    for row, level in zip(rows, report["levels"], strict=True):
        assert float(row["p99_ms"]) == pytest.approx(level["latency_ms"]["p99"], rel=1e-4)
    assert report["throughput"] == max(level["throughput"] for level in report["levels"])
    html = page.read_text()
    assert html.count("<circle") == 9
    assert "&lt;b&gt;x" in html and "<b>x" not in html


def test_search_stays_under_the_latency_limit(plain):
    server = plain(VECTOR)
    server.answer = one_at_a_time(0.1)
    report = bench(server, "--max-p99", 350, seconds=0.6)
    assert report["latency_ms"]["p99"] <= 350
    assert not report["levels"][-1]["passed"]
    bench(server, "--max-p99", 50, code=1)


def test_an_interrupt_keeps_the_results(plain):
    server = plain(VECTOR)
    command = [INFERCTL, "bench", "echo", "-u", server.urls["grpc"], "-d", "30", "--warmup", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        while len(server.received) < 50 and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert "Throughput" in process.communicate(timeout=10)[0]


def test_compare_sends_the_same_inputs_and_measures_the_error(plain):
    a, b = plain(VECTOR, token="for-a"), plain(VECTOR)
    b.answer = lambda arrays: {"x": arrays["x"] * np.float32(1.01)}
    command = ["compare", a.urls["grpc"], b.urls["http"], "echo", "-n", 5, "--token-a", "for-a"]
    report = inferctl_json(*command, code=1)
    assert report["outputs"]["x"]["relative_l2"] == pytest.approx(0.01, rel=1e-3)
    assert report["outputs"]["x"]["same_top1"] == 1
    assert [r["x"].tolist() for r in a.received] == [r["x"].tolist() for r in b.received]
    assert "agree within" in inferctl(*command, "--tolerance", 0.02).stdout


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (lambda arrays: {"x": arrays["x"] * np.nan}, "nan from B"),
        (lambda arrays: {"x": arrays["x"][:, :2]}, "B gave x FP32 [1, 2]"),
        (lambda arrays: {"y": arrays["x"]}, "only B gave y"),
    ],
)
def test_no_tolerance_covers_a_mismatch(plain, answer, message):
    a, b = plain(VECTOR), plain(VECTOR)
    b.answer = answer
    urls = a.urls["grpc"], b.urls["grpc"]
    assert message in inferctl("compare", *urls, "echo", "--tolerance", 1e6, code=1).stdout
