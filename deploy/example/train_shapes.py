"""Trains the example model, a small CNN that names the shape drawn in a 32x32 picture.

Run it with build/tools/bin/python to rewrite deploy/models/shapes and the sample input.
"""

from pathlib import Path

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

Array = NDArray[np.float32]

LABELS = ("circle", "square", "triangle", "cross")
SIDE = 32
CHANNELS = (1, 16, 32, 32)  # Each convolution is 3x3 with stride 2, padding 1 and a ReLU.
STEPS = 3000


def draw(labels: NDArray[np.int64], rng: np.random.Generator) -> Array:
    """A noisy picture of each shape, of any position, size and angle: [count, 1, SIDE, SIDE]."""

    def uniform(low: float, high: float) -> NDArray[np.float64]:
        return rng.uniform(low, high, (len(labels), 1, 1))

    rows, columns = np.mgrid[:SIDE, :SIDE]
    dx, dy = columns - uniform(12, 20), rows - uniform(12, 20)
    angle, size = uniform(0, 2 * np.pi), uniform(4, 8)
    x, y = dx * np.cos(angle) + dy * np.sin(angle), dy * np.cos(angle) - dx * np.sin(angle)
    near, far = np.minimum(abs(x), abs(y)), np.maximum(abs(x), abs(y))
    depth_inside = np.choose(
        labels[:, None, None],
        [
            size - np.hypot(x, y),
            size - far,
            0.7 * size - np.maximum(y, 0.866 * abs(x) - 0.5 * y),
            np.minimum(0.35 * size - near, 1.3 * size - far),
        ],
    )
    pictures = np.clip(depth_inside + 0.5, 0, 1) * uniform(0.6, 1) + rng.normal(0, 0.05, x.shape)
    return np.asarray(pictures[:, None], np.float32)


class Network:
    """Channels come last here. Each layer is a weight matrix whose last row is the bias."""

    def __init__(self, rng: np.random.Generator) -> None:
        shapes = [(9 * a, b) for a, b in zip(CHANNELS, CHANNELS[1:], strict=False)]
        self.layers: list[Array] = [
            rng.normal(0, np.sqrt(2 / rows), (rows + 1, columns)).astype(np.float32)
            for rows, columns in [*shapes, (CHANNELS[-1], len(LABELS))]
        ]
        self._operands: list[Array] = []
        self._activations: list[Array] = []

    def _affine(self, layer: Array, operand: Array) -> Array:
        self._operands.append(operand)
        return np.asarray(np.tensordot(operand, layer[:-1], 1) + layer[-1])

    def forward(self, pictures: Array) -> Array:
        self._operands, self._activations = [], []
        x = pictures.transpose(0, 2, 3, 1)
        for layer in self.layers[:-1]:
            padded = np.pad(x, ((0, 0), (1, 0), (1, 0), (0, 0)))
            windows = sliding_window_view(padded, (3, 3), (1, 2))[:, ::2, ::2]
            x = np.maximum(self._affine(layer, windows.reshape(*windows.shape[:3], -1)), 0)
            self._activations.append(x)
        logits = self._affine(self.layers[-1], x.mean((1, 2)))
        odds = np.exp(logits - logits.max(1, keepdims=True))
        return np.asarray(odds / odds.sum(1, keepdims=True))

    def backward(self, error: Array) -> list[Array]:
        """Each layer's gradient, given that of the last forward pass's logits."""
        gradients: list[Array] = []
        for index, layer in reversed(list(enumerate(self.layers))):
            flat = error.reshape(-1, layer.shape[1])
            operand = self._operands[index].reshape(len(flat), -1)
            gradients.insert(0, np.vstack([operand.T @ flat, flat.sum(0)]))
            if index == 0:
                break
            below = self._activations[index - 1]
            count, side, _, channels = below.shape
            spread = flat @ layer[:-1].T
            if layer is self.layers[-1]:
                error = spread[:, None, None] / side**2
            else:
                windows = spread.reshape(count, side // 2, side // 2, channels, 3, 3)
                padded = np.zeros((count, side + 1, side + 1, channels), np.float32)
                for i, j in np.ndindex(3, 3):
                    padded[:, i : i + side : 2, j : j + side : 2] += windows[..., i, j]
                error = padded[:, 1:, 1:]
            error = error * (below > 0)
        return gradients


def train(network: Network, rng: np.random.Generator) -> None:
    """Adam on the cross-entropy, with fresh pictures at every step."""
    means = [np.zeros_like(layer) for layer in network.layers]
    squares = [np.zeros_like(layer) for layer in network.layers]
    for step in range(STEPS):
        labels = rng.integers(len(LABELS), size=64)
        error = network.forward(draw(labels, rng))
        error[np.arange(len(labels)), labels] -= 1
        rate = 0.01 * min(step / 100, 1 - step / STEPS)
        gradients = network.backward(error)
        for layer, gradient, mean, square in zip(
            network.layers, gradients, means, squares, strict=True
        ):
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient**2 - square)
            layer -= rate * mean / (np.sqrt(square) + 1e-8)


def to_onnx(network: Network) -> onnx.ModelProto:
    nodes: list[onnx.NodeProto] = []
    weights: list[TensorProto] = []
    x = "image"
    for index, layer in enumerate(network.layers):
        matrix, operands = layer[:-1], [f"weight{index}", f"bias{index}"]
        if layer is network.layers[-1]:
            nodes += [
                helper.make_node("ReduceMean", [x], ["pooled"], axes=[2, 3], keepdims=0),
                helper.make_node("Gemm", ["pooled", *operands], ["logits"]),
                helper.make_node("Softmax", ["logits"], ["probabilities"]),
            ]
        else:
            matrix = matrix.T.reshape(layer.shape[1], -1, 3, 3)
            sums = f"conv{index}"
            nodes.append(
                helper.make_node("Conv", [x, *operands], [sums], strides=[2, 2], pads=[1] * 4)
            )
            x = f"relu{index}"
            nodes.append(helper.make_node("Relu", [sums], [x]))
        weights += map(numpy_helper.from_array, (matrix, layer[-1]), operands)
    graph = helper.make_graph(
        nodes,
        "shapes",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 1, SIDE, SIDE])],
        [helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["batch", len(LABELS)])],
        weights,
    )
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])


def main() -> None:
    rng = np.random.default_rng(0)
    network = Network(rng)
    train(network, rng)
    labels = rng.integers(len(LABELS), size=2000)
    accuracy = (network.forward(draw(labels, rng)).argmax(1) == labels).mean()
    print(f"{accuracy:.1%} right on {len(labels)} new pictures")

    here = Path(__file__).parent
    model = here.parent / "models" / "shapes"
    onnx.save(to_onnx(network), model / "1" / "model.onnx")
    (model / "labels.txt").write_text("".join(f"{label}\n" for label in LABELS))
    np.save(here / "triangle.npy", draw(np.array([LABELS.index("triangle")]), rng))


if __name__ == "__main__":
    main()
