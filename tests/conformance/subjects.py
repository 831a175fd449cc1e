"""The full-size models that must give onnxruntime's answers, and the shapes to try."""

import math
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]
Shapes = tuple[dict[str, int], ...]


def _shapes(names: str, *rows: tuple[int, ...]) -> Shapes:
    return tuple(dict(zip(names.split(), row, strict=True)) for row in rows)


BATCHES = _shapes("batch", (1,), (3,), (8,))
IMAGES = _shapes("batch height width", (1, 224, 224), (3, 160, 256), (2, 320, 192))
TEXTS = _shapes("batch length", (1, 9), (5, 53), (2, 256))


@dataclass(frozen=True)
class Subject:
    shapes: Shapes

    # An ONNX file on Hugging Face, as (repository, path). Otherwise the zoo's model is exported.
    file: tuple[str, str] | None = None

    # The zoo's model, if it is not the subject's namesake. It also makes the inputs.
    model: str | None = None

    # Activations are rounded to 8 bits, so a last-place difference moves some by a whole step.
    quantized: bool = False

    # Rounding can change which results there are, so below fp32 they need only be finite.
    discrete: bool = False

    # The error that a discrete subject must still stay under, whenever its shapes are right.
    garbage: float = math.inf


@dataclass(frozen=True)
class Reference:
    """onnxruntime's answers."""

    examples: list[tuple[Arrays, Arrays]]  # Inputs and outputs, at each of the subject's shapes.

    # For a quantized subject, the most that they change when graph optimisation is turned off.
    spread: float = 0


# In the order of starting: the slowest to export and compile come first.
SUBJECTS = {
    "detr": Subject(IMAGES),
    "detector_nms": Subject(IMAGES, discrete=True),
    "efficientnet_b0": Subject(IMAGES),
    "piper": Subject(
        _shapes("length", (11,), (37,), (90,)),
        ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
        discrete=True,
        garbage=0.1,
    ),
    "whisper_encoder": Subject(_shapes("batch", (1,), (2,), (3,))),
    "gpt2_past": Subject(_shapes("batch length past", (1, 12, 0), (1, 1, 12), (3, 5, 61))),
    "t5": Subject(_shapes("batch length target", (1, 9, 1), (3, 53, 7), (2, 128, 40))),
    "whisper_decoder": Subject(_shapes("batch target", (1, 1), (2, 4), (1, 37))),
    "convnext_t": Subject(IMAGES),
    "unet": Subject(IMAGES),
    "dinov2": Subject(_shapes("batch height width", (1, 224, 224), (3, 154, 252), (2, 322, 196))),
    "minilm_int8": Subject(TEXTS, model="minilm", quantized=True),
    "roberta": Subject(TEXTS),
    "lstm": Subject(TEXTS),
    "googlenet": Subject(BATCHES),
    "mobilenet_v2": Subject(BATCHES),
    "resnet50": Subject(BATCHES),
    "vit_b16": Subject(BATCHES),
    "bert": Subject(TEXTS),
    "resnet18": Subject(BATCHES),
    "minilm": Subject(TEXTS),
    "minilm_xenova": Subject(TEXTS, ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), "minilm"),
}
