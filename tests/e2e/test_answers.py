"""tritonclient gets onnxruntime's answers, alone and in a batch."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

from tests.e2e import models
from tests.e2e.server import Server, infer

# Holds requests until eight are there, so that they are sure to share a run.
EIGHT_AT_ONCE = "max_batch_size: 8 dynamic_batching { max_queue_delay_microseconds: 200000000 }\n"
PAD = 'parameters { key: "inferd.pad_to_longest" value { string_value: "true" } }'
BACKENDS = ["vulkan", "opencl"]


@pytest.fixture(scope="module", params=BACKENDS)
def server(request, cache, tmp_path_factory):
    repository = tmp_path_factory.mktemp("models")
    models.write(repository, "cnn", models.cnn())
    models.write(repository, "bert", models.bert())
    models.write(repository, "padded", models.bert(), EIGHT_AT_ONCE + PAD)
    models.write(repository, "cnn8", models.cnn(), EIGHT_AT_ONCE)
    models.write(repository, "centred", models.centred(), "max_batch_size: 8 dynamic_batching {}")
    with Server(repository, cache=cache, backend=request.param) as running:
        yield running.await_ready()


def at_once(server, model, requests):
    """Returns each request's outputs or error, and how many runs they took."""
    client = server.grpc()

    def call(inputs):
        try:
            return infer(client, model, inputs)
        except InferenceServerException as error:
            return error

    def runs():
        return client.get_inference_statistics(model).model_stats[0].execution_count

    before = runs()
    with ThreadPoolExecutor(len(requests)) as callers:
        return list(callers.map(call, requests)), runs() - before


def check_both_models(client, tolerance):
    cnn, bert = models.oracle(models.cnn()), models.oracle(models.bert())
    for inputs in (models.images(1), models.images(5), models.images(2, 45, 20)):
        models.assert_close(infer(client, "cnn", inputs), cnn(inputs), tolerance)
    for batch, length in ((1, 1), (1, 9), (3, 17), (8, 64)):
        inputs = models.sentences(batch, length)
        models.assert_close(infer(client, "bert", inputs), bert(inputs), tolerance)


def test_fp32(server):
    check_both_models(server.grpc(), 1e-4)
    check_both_models(server.http(), 1e-4)


@pytest.mark.parametrize("backend", BACKENDS)
def test_fp16(backend, repository, serve):
    models.write(repository, "cnn", models.cnn())
    models.write(repository, "bert", models.bert())
    check_both_models(serve("--precision=fp16", backend=backend).grpc(), 1e-2)


def test_64_callers_are_batched_and_get_their_own_answers(server):
    requests = [models.sentences(1, 64, seed) for seed in range(64)]
    oracle = models.oracle(models.bert())
    runs = []
    for _ in range(4):
        answers, count = at_once(server, "bert", requests)
        runs.append(count)
        for answer, inputs in zip(answers, requests, strict=True):
            models.assert_close(answer, oracle(inputs))
    assert min(runs) < 64
    statistics = server.grpc().get_inference_statistics("bert").model_stats[0]
    assert max(batch.batch_size for batch in statistics.batch_stats) > 1


def test_mixed_lengths_share_a_run(server):
    requests = [models.sentences(1, length, length) for length in (1, 2, 5, 8, 13, 21, 34, 55)]
    answers, runs = at_once(server, "padded", requests)
    oracle = models.oracle(models.bert())
    for answer, inputs in zip(answers, requests, strict=True):
        models.assert_close(answer, oracle(inputs))
    assert runs == 1


def test_a_bad_index_fails_its_caller_alone(server):
    requests = [models.sentences(1, 12, seed) for seed in range(8)]
    requests[3]["input_ids"][0, 0] = 10**6
    answers, _ = at_once(server, "padded", requests)
    assert answers.pop(3).status() == "StatusCode.INVALID_ARGUMENT"
    del requests[3]
    oracle = models.oracle(models.bert())
    for answer, inputs in zip(answers, requests, strict=True):
        models.assert_close(answer, oracle(inputs))


def test_nan_stays_with_its_caller(server):
    requests = [models.images(1, seed=seed) for seed in range(8)]
    requests[2]["image"][:] = np.nan
    requests[5]["image"][:] = np.inf
    answers, runs = at_once(server, "cnn8", requests)
    oracle = models.oracle(models.cnn())
    for i in (0, 1, 3, 4, 6, 7):
        models.assert_close(answers[i], oracle(requests[i]))
    assert runs == 1


def test_a_model_that_mixes_rows_is_never_merged(server):
    random = np.random.default_rng(0)
    requests = [{"x": random.standard_normal((2, 4), np.float32)} for _ in range(16)]
    answers, runs = at_once(server, "centred", requests)
    for answer, inputs in zip(answers, requests, strict=True):
        models.assert_close(answer, {"y": inputs["x"] - inputs["x"].mean(axis=0)})
    assert runs == 16
    assert server.metric('inferd_model_batching{model="centred"') == 0
    server.await_log("'centred'.*batching off.*ReduceMean")


def test_a_shape_that_the_model_cannot_take_is_the_callers_mistake(server):
    with pytest.raises(InferenceServerException, match="INVALID_ARGUMENT"):
        infer(server.grpc(), "bert", models.sentences(1, models.POSITIONS + 1))
