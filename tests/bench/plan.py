"""What is measured: cases, grouped into suites, each under several settings of inferd."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tests.zoo.inferd import Setting
from tests.zoo.workers import call


@dataclass(frozen=True)
class Case:
    model: str
    batch: int
    length: int | None = None  # Tokens, or pixels on a side where the model takes any size.

    def __str__(self) -> str:
        return f"{self.model}.{self.batch}" + (f"x{self.length}" if self.length else "")

    def sizes(self) -> dict[str, int]:
        return {"batch": self.batch} | dict.fromkeys(
            ("length", "height", "width"), self.length or 0
        )

    def onnx_file(self, work: Path) -> Path:
        return work / "models" / self.model / "1" / "model.onnx"

    def inputs_folder(self, work: Path) -> Path:
        return work / "cases" / str(self) / "inputs"

    def input_files(self, work: Path) -> list[Path]:
        """NAME.npy for each input. Its bare elements lie beside it in NAME.bin."""
        return sorted(self.inputs_folder(work).glob("*.npy"))

    def expected_folder(self, work: Path) -> Path:
        return work / "cases" / str(self) / "expected"


def export(work: Path, cases: Sequence[Case], deadline: float) -> str:
    """Writes the files of one model's cases, unless they exist. Returns the peer's description."""
    version = work / "peer_version"
    if not version.exists() or not all(case.expected_folder(work).exists() for case in cases):
        version.write_text(call(deadline, "tests.bench.peer.export", work, cases))
    return version.read_text()


def load_arrays(folder: Path) -> list[NDArray[Any]]:
    return [np.load(path) for path in sorted(folder.glob("*.npy"))]


@dataclass(frozen=True)
class Suite:
    cases: tuple[Case, ...]
    settings: str  # Those measured unless the command line names others.
    compiles_peer: bool = False


OPERATORS = (
    "copy add_relu gelu transpose concat reduce_first reduce_middle reduce_last softmax layer_norm "
    "group_norm max_pool resize depthwise"
)

SUITES = {
    "headline": Suite(
        tuple(
            Case(model, batch, 128 if model in ("bert", "minilm") else None)
            for model in ("resnet50", "mobilenet_v2", "vit_b16", "bert", "minilm")
            for batch in (1, 32)
        ),
        "fp16 fp32 tf32 fp16/opencl/mma fp16/vulkan",
        compiles_peer=True,
    ),
    "breadth": Suite(
        (
            Case("convnext_t", 1, 224),
            Case("convnext_t", 32, 224),
            Case("efficientnet_b0", 1, 224),
            Case("efficientnet_b0", 32, 224),
            Case("detector", 1, 640),
            Case("unet", 1, 512),
            Case("whisper_encoder", 1),
            Case("gpt2", 1, 512),
            Case("lstm", 8, 128),
            Case("bert", 7, 53),
            Case("bert", 8, 512),
            Case("resnet50", 5),
            Case("resnet50", 128),
        ),
        "fp16",
    ),
    "memory": Suite(tuple(Case(name, 64) for name in OPERATORS.split()), "fp32"),
    "sgemm": Suite((Case("matmul", 4096),), "fp32/opencl/fma fp32/vulkan/fma"),
}


@dataclass(frozen=True)
class Trial:
    """One run of `inferd profile`: the cases that a suite has of one model."""

    suite: str
    model: str
    cases: tuple[Case, ...]
    setting: Setting

    def __str__(self) -> str:
        return f"{self.model} {self.setting}"
