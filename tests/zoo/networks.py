"""Architectures that no installed library defines, and adapters that give models flat outputs."""

from collections.abc import Callable
from typing import Any

import torch
import torchvision
import transformers
from torch import Tensor, nn


class Call(nn.Module):
    """Runs `function(inner, *inputs)`."""

    def __init__(self, inner: nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.inner = inner
        self.function = function

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(self.inner, *inputs)


def conv_block(
    inputs: int, outputs: int, size: int = 3, stride: int = 1, activation: type[nn.Module] = nn.SiLU
) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False),
        nn.BatchNorm2d(outputs),
        activation(),
    )


class CrossStage(nn.Module):
    """Sends half of the channels through residual blocks, and joins every stage."""

    def __init__(self, inputs: int, outputs: int, depth: int = 1) -> None:
        super().__init__()
        half = outputs // 2
        self.split = conv_block(inputs, outputs, 1)
        self.blocks = nn.ModuleList(
            nn.Sequential(conv_block(half, half), conv_block(half, half)) for _ in range(depth)
        )
        self.join = conv_block((2 + depth) * half, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.split(x).chunk(2, 1))
        for block in self.blocks:
            parts.append(parts[-1] + block(parts[-1]))
        return self.join(torch.cat(parts, 1))


class Detector(nn.Module):
    """A one-stage detector of YOLOv8-s's size. Gives 4 box values and 80 scores for each cell."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            conv_block(3, 32, stride=2), conv_block(32, 64, stride=2), CrossStage(64, 64)
        )
        self.stages = nn.ModuleList(
            nn.Sequential(conv_block(width // 2, width, stride=2), CrossStage(width, width, depth))
            for width, depth in ((128, 2), (256, 2), (512, 1))
        )
        self.narrow, self.widen = conv_block(512, 256, 1), conv_block(1024, 512, 1)
        self.pool, self.upsample = nn.MaxPool2d(5, 1, 2), nn.Upsample(scale_factor=2)
        self.up16, self.up8 = CrossStage(768, 256), CrossStage(384, 128)
        self.halve8, self.halve16 = conv_block(128, 128, stride=2), conv_block(256, 256, stride=2)
        self.down16, self.down32 = CrossStage(384, 256), CrossStage(768, 512)
        self.heads = nn.ModuleList(
            nn.Sequential(conv_block(width, 128), conv_block(128, 128), nn.Conv2d(128, 84, 1))
            for width in (128, 256, 512)
        )

    def forward(self, image: Tensor) -> Tensor:
        by8 = self.stages[0](self.stem(image))
        by16 = self.stages[1](by8)
        pyramid = [self.narrow(self.stages[2](by16))]
        for _ in range(3):
            pyramid.append(self.pool(pyramid[-1]))
        by32 = self.widen(torch.cat(pyramid, 1))
        by16 = self.up16(torch.cat([self.upsample(by32), by16], 1))
        by8 = self.up8(torch.cat([self.upsample(by16), by8], 1))
        by16 = self.down16(torch.cat([self.halve8(by8), by16], 1))
        by32 = self.down32(torch.cat([self.halve16(by16), by32], 1))
        levels = zip(self.heads, (by8, by16, by32), strict=True)
        cells = torch.cat([head(level).flatten(2) for head, level in levels], 2)
        return torch.cat([cells[:, :4], cells[:, 4:].sigmoid()], 1)


def detect_with_nms(detector: nn.Module, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The boxes, scores and classes that survive in one image."""
    cells = detector(image)[0].T
    scores, classes = cells[:, 4:].max(1)
    scores, best = scores.topk(20)
    centres, extents = cells[best, :2] * 100, cells[best, 2:4].exp() * 40
    boxes = torch.cat([centres - extents, centres + extents], 1)
    kept = torchvision.ops.nms(boxes, scores, 0.3)
    return boxes[kept], scores[kept], classes[best][kept]


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        widths = (32, 64, 128, 256, 512)

        def twice(inputs: int, outputs: int) -> nn.Sequential:
            return nn.Sequential(
                conv_block(inputs, outputs, activation=nn.ReLU),
                conv_block(outputs, outputs, activation=nn.ReLU),
            )

        self.first = twice(3, widths[0])
        self.down = nn.ModuleList(
            nn.Sequential(nn.MaxPool2d(2), twice(w // 2, w)) for w in widths[1:]
        )
        self.up = nn.ModuleList(nn.ConvTranspose2d(w, w // 2, 2, 2) for w in widths[:0:-1])
        self.merge = nn.ModuleList(twice(w, w // 2) for w in widths[:0:-1])
        self.last = nn.Conv2d(widths[0], 2, 1)

    def forward(self, image: Tensor) -> Tensor:
        skipped = [self.first(image)]
        for down in self.down:
            skipped.append(down(skipped[-1]))
        x = skipped.pop()
        for up, merge in zip(self.up, self.merge, strict=True):
            x = merge(torch.cat([up(x), skipped.pop()], 1))
        return self.last(x)


def decode_with_past(gpt2: nn.Module, tokens: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
    """The logits, then each layer's keys and values with those of `tokens` appended."""
    cache = transformers.DynamicCache()
    for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
        cache.update(keys, values, layer)
    logits = gpt2(tokens, past_key_values=cache, use_cache=True).logits
    layers: list[Any] = cache.layers
    return (logits, *(part for layer in layers for part in (layer.keys, layer.values)))
