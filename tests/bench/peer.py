"""PyTorch's side: the exports, the reference answers and the peer's times. Runs in workers."""

import copy
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch._inductor.config
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from tests.bench.plan import Case, load_arrays
from tests.zoo.accuracy import worst_error
from tests.zoo.catalog import MODELS, OPERATORS
from tests.zoo.model import as_list

# Without a GPU the figures mean little, but the command can still be tried.
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CATALOG = MODELS | OPERATORS
SECONDS_PER_TIMING = 0.15


def allow_tf32(allowed: bool) -> None:
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allowed


def export(work: Path, cases: Sequence[Case]) -> Iterator[str]:
    """Writes one model's ONNX file, and each of its cases' inputs and fp32 answers."""
    torch.set_grad_enabled(False)
    allow_tf32(False)
    model = CATALOG[cases[0].model]
    module = model.build()
    model.export(module, cases[0].onnx_file(work))
    module.to(DEVICE)
    for case in cases:
        inputs = model.sample(case.sizes())
        results = as_list(module(*(tensor.to(DEVICE) for tensor in inputs.values())))
        outputs = {f"output{index}": tensor for index, tensor in enumerate(results)}
        folders = {case.inputs_folder(work): inputs, case.expected_folder(work): outputs}
        for folder, tensors in folders.items():
            folder.mkdir(parents=True, exist_ok=True)
            for name, tensor in tensors.items():
                np.save(folder / f"{name}.npy", tensor.cpu().contiguous().numpy())
        for name, tensor in inputs.items():
            tensor.numpy().tofile(case.inputs_folder(work) / f"{name}.bin")
    hardware = torch.cuda.get_device_name() if DEVICE == "cuda" else "the CPU"
    yield f"PyTorch {torch.__version__} on {hardware}"


def fold_batch_norms(module: nn.Module, inputs: Sequence[Tensor]) -> None:
    """Folds each batch norm that runs on a convolution's result into that convolution."""
    calls: list[tuple[str, Tensor, Tensor]] = []

    def record(name: str) -> Callable[..., None]:
        return lambda _, operands, result: calls.append((name, operands[0], result))

    parts = dict(module.named_modules())
    if not any(isinstance(part, nn.BatchNorm2d) for part in parts.values()):
        return
    hooks = [
        part.register_forward_hook(record(name))
        for name, part in parts.items()
        if isinstance(part, nn.Conv2d | nn.BatchNorm2d)
    ]
    module(*inputs)
    for hook in hooks:
        hook.remove()
    for (conv, _, result), (norm, operand, _) in zip(calls, calls[1:], strict=False):
        if result is operand and isinstance(parts[norm], nn.BatchNorm2d):
            module.set_submodule(conv, fuse_conv_bn_eval(parts[conv], parts[norm]))
            module.set_submodule(norm, nn.Identity())


class Runner:
    """A call on fixed device inputs, replayed as a CUDA graph."""

    def __init__(self, function: Callable[..., Any], inputs: Sequence[Tensor]) -> None:
        self._function, self._inputs = function, inputs
        self._launch: Callable[[], None] = self._call
        self._call()
        if DEVICE == "cuda":
            self._call()
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                self._call()
            self._launch = graph.replay

    def _call(self) -> None:
        self.outputs = as_list(self._function(*self._inputs))

    def _seconds(self, runs: int) -> float:
        start = time.perf_counter()
        for _ in range(runs):
            self._launch()
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / runs

    def milliseconds(self) -> float:
        """The median time from launch to completion, after as long a warm-up."""
        for _ in range(2):
            samples: list[float] = []
            while len(samples) < 3 or sum(samples) < SECONDS_PER_TIMING:
                samples.append(self._seconds(1))
        return 1e3 * statistics.median(samples)


def measure(
    work: Path, mode: str, wanted: Sequence[tuple[Case, str]]
) -> Iterator[list[dict[str, Any]]]:
    """Prepares one model for each case and precision, and yields. Then times them all."""
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    torch._inductor.config.freezing = True
    model = CATALOG[wanted[0][0].model]
    folded = model.build()
    fold_batch_norms(folded, list(model.sample(model.example).values()))

    runners = []
    for case, precision in wanted:
        allow_tf32(precision == "tf32")
        dtype = torch.float16 if precision == "fp16" else torch.float32
        samples = [
            tensor.to(DEVICE, dtype if tensor.is_floating_point() else None)
            for tensor in model.sample(case.sizes()).values()
        ]
        layouts = [torch.contiguous_format]
        if samples[0].dim() == 4 and case.model in MODELS:
            # Channels last suits matrix units. Without them either layout may win.
            both = precision == "fp32" and mode == "eager"
            layouts = [torch.channels_last, *(layouts if both else [])]
        for layout in layouts:
            module = copy.deepcopy(folded).to(DEVICE, dtype, memory_format=layout)
            inputs = [tensor.contiguous(memory_format=layout) for tensor in samples]
            function = torch.compile(module, dynamic=False) if mode == "compiled" else module
            runners.append((case, precision, Runner(function, inputs)))
    yield []

    yield [
        {
            "case": str(case),
            "precision": precision,
            "mode": mode,
            "ms": runner.milliseconds(),
            "error": worst_error(
                [tensor.float().cpu().numpy() for tensor in runner.outputs],
                load_arrays(case.expected_folder(work)),
            ),
        }
        for case, precision, runner in runners
    ]
