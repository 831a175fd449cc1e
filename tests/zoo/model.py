"""A PyTorch model with named, dynamic inputs: how to weight it, feed it and export it."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor, nn

Sizes = Mapping[str, int]


@dataclass(frozen=True)
class Input:
    name: str
    dims: tuple[int | str, ...]
    kind: Literal["normal", "tokens", "mask"] = "normal"

    def sample(self, sizes: Sizes, generator: torch.Generator) -> Tensor:
        shape = [sizes[dim] if isinstance(dim, str) else dim for dim in self.dims]
        if self.kind == "tokens":
            return torch.randint(5, 20000, shape, generator=generator)
        if self.kind == "mask":  # Padded, apart from the first row.
            rows, length = shape
            lengths = torch.randint(length // 2 + 1, length + 1, (rows, 1), generator=generator)
            lengths[0] = length
            return (torch.arange(length) < lengths).long()
        return torch.randn(shape, generator=generator)


@dataclass(frozen=True)
class Model:
    construct: Callable[[], nn.Module]
    inputs: tuple[Input, ...]
    example: Sizes  # For tracing: no size is 1, which tracers take as fixed.
    trained: Callable[[], nn.Module] | None = None  # Downloads the weights.

    def sample(self, sizes: Sizes) -> dict[str, Tensor]:
        """The same random inputs on every call."""
        generator = torch.Generator().manual_seed(1)
        return {spec.name: spec.sample(sizes, generator) for spec in self.inputs}

    @torch.no_grad()
    def build(self) -> nn.Module:
        """The same random weights on every call, with activations on a trained model's scale."""
        torch.manual_seed(0)
        module = self.construct().eval()
        for name, parameter in module.named_parameters():
            if parameter.min() == parameter.max():  # A constant would hide a wrong index.
                if "layer_scale" in name:
                    parameter.fill_(0.2)
                parameter.add_(torch.randn_like(parameter), alpha=0.02)
        self._calibrate_batch_norms(module)
        return module

    def _calibrate_batch_norms(self, module: nn.Module) -> None:
        norms = [part for part in module.modules() if isinstance(part, nn.BatchNorm2d)]
        for norm in norms:
            # Centred on its activations' bend, a random network magnifies rounding at every layer.
            nn.init.uniform_(norm.weight, 0.4, 0.8)
            nn.init.normal_(norm.bias, 0.6, 0.2)
            norm.momentum = 1.0
            norm.train()
        if norms:
            module(*self.sample(self.example).values())
        module.eval()

    @torch.no_grad()
    def export(self, module: nn.Module, path: Path, dynamo: bool = False) -> None:
        """Writes an ONNX file whose outputs are named output0, output1, ..."""
        inputs = tuple(self.sample(self.example).values())
        results = as_list(module(*inputs))
        axes = {
            spec.name: {axis: dim for axis, dim in enumerate(spec.dims) if isinstance(dim, str)}
            for spec in self.inputs
        }
        shapes = torch.export.ShapesCollection()
        for tensor, dynamic in zip(inputs, axes.values(), strict=True):
            shapes[tensor] = dict.fromkeys(dynamic, torch.export.Dim.DYNAMIC)
        path.parent.mkdir(parents=True, exist_ok=True)
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                module,
                inputs,
                path,
                input_names=list(axes),
                output_names=[f"output{index}" for index in range(len(results))],
                opset_version=18,
                dynamo=dynamo,
                dynamic_axes=None if dynamo else axes,
                dynamic_shapes=shapes.dynamic_shapes(module, inputs) if dynamo else None,
                verbose=False,
            )


def as_list(result: Tensor | tuple[Tensor, ...]) -> list[Tensor]:
    return [result] if isinstance(result, Tensor) else list(result)
