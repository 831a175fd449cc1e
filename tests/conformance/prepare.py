"""Gets one subject's ONNX file, and onnxruntime's answers for it. Runs in a worker."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from onnxruntime.quantization import quantize_dynamic

from tests.conformance.subjects import SUBJECTS
from tests.zoo.catalog import MODELS

Arrays = dict[str, NDArray[Any]]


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


def prepare(
    name: str, path: Path, trained: bool, dynamo: bool
) -> Iterator[list[tuple[Arrays, Arrays]]]:
    """Yields the inputs and outputs at each of the subject's shapes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    write_model(name, path, trained, dynamo)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 2
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    samples = [make_inputs(name, sizes) for sizes in SUBJECTS[name].shapes]
    yield [(x, dict(zip(names, session.run(names, x), strict=True))) for x in samples]
