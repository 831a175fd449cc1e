"""Gets one subject's ONNX file, and onnxruntime's answers for it. Runs in a worker."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from onnxruntime.quantization import quantize_dynamic

from tests.conformance.subjects import SUBJECTS, Arrays, Reference
from tests.zoo.accuracy import worst_error
from tests.zoo.catalog import MODELS


def write_model(name: str, path: Path, trained: bool, dynamo: bool) -> None:
    subject = SUBJECTS[name]
    if subject.file:
        shutil.copyfile(hf_hub_download(*subject.file), path)
        return
    model = MODELS[subject.model or name]
    module = model.trained().eval() if trained and model.trained else model.build()
    model.export(module, path, dynamo and not subject.quantized)
    if subject.quantized:
        # Seven-bit weights keep onnxruntime's own sums from saturating on CPUs without VNNI.
        quantize_dynamic(path, path, reduce_range=True)


def make_inputs(name: str, sizes: dict[str, int]) -> Arrays:
    if name == "piper":
        return {
            "input": np.random.default_rng(1).integers(3, 120, (1, sizes["length"])),
            "input_lengths": np.array([sizes["length"]]),
            "scales": np.array([0, 1, 0], np.float32),  # Noise, speed and more noise.
        }
    sample = MODELS[SUBJECTS[name].model or name].sample(sizes)
    inputs = {key: tensor.numpy() for key, tensor in sample.items()}
    if name == "minilm_xenova":
        inputs["token_type_ids"] = inputs["input_ids"] % 2
    return inputs


def answer(path: Path, samples: list[Arrays], optimize: bool) -> list[Arrays]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 2
    options.log_severity_level = 3
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return [dict(zip(names, session.run(names, x), strict=True)) for x in samples]


def prepare(name: str, path: Path, trained: bool, dynamo: bool) -> Iterator[Reference]:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_model(name, path, trained, dynamo)
    samples = [make_inputs(name, sizes) for sizes in SUBJECTS[name].shapes]
    answers = answer(path, samples, optimize=True)
    spread = 0.0
    if SUBJECTS[name].quantized:
        for plain, optimized in zip(answer(path, samples, optimize=False), answers, strict=True):
            spread = max(spread, worst_error(list(plain.values()), list(optimized.values())))
    yield Reference(list(zip(samples, answers, strict=True)), spread)
