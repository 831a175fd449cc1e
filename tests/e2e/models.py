"""Small ONNX models, built on the spot from seeded weights."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

FLOAT, INT64 = TensorProto.FLOAT, TensorProto.INT64
VOCABULARY, POSITIONS, WIDTH, HEADS = 100, 64, 32, 2


class Builder:
    """Any ONNX operator is a method. Arrays and numbers among its inputs become weights."""

    def __init__(self, seed=0):
        self.random = np.random.default_rng(seed)
        self.nodes, self.weights, self.inputs = [], [], []

    def input(self, name, dtype, shape):
        self.inputs.append(helper.make_tensor_value_info(name, dtype, shape))
        return name

    def normal(self, *shape, scale=1.0):
        return (self.random.standard_normal(shape) * scale).astype(np.float32)

    def dense(self, x, inputs, outputs):
        product = self.MatMul(x, self.normal(inputs, outputs, scale=inputs**-0.5))
        return self.Add(product, self.normal(outputs, scale=0.1))

    def __getattr__(self, operator):
        def add(*inputs, **attributes):
            name = f"{operator}_{len(self.nodes)}"
            operands = [self._operand(value) for value in inputs]
            self.nodes.append(helper.make_node(operator, operands, [name], name, **attributes))
            return name

        return add

    def _operand(self, value):
        if isinstance(value, str):
            return value
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        self.weights.append(numpy_helper.from_array(array, f"weight_{len(self.weights)}"))
        return self.weights[-1].name

    def finish(self, **outputs):
        """Each output is (value, type, shape). Returns the file's bytes."""
        declared = []
        for name, (value, dtype, shape) in outputs.items():
            self.nodes.append(helper.make_node("Identity", [value], [name]))
            declared.append(helper.make_tensor_value_info(name, dtype, shape))
        graph = helper.make_graph(self.nodes, "test", self.inputs, declared, self.weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        onnx.checker.check_model(model)
        return model.SerializeToString()


def cnn():
    """A residual block between a strided stem and a classifier, at any image size."""
    b = Builder(1)

    def convolve(x, inputs, outputs, stride=1):
        weights = b.normal(outputs, inputs, 3, 3, scale=(9 * inputs) ** -0.5)
        x = b.Conv(x, weights, strides=[stride] * 2, pads=[1] * 4)
        scale, bias, mean, variance = b.normal(4, outputs, scale=0.1)
        return b.BatchNormalization(x, 1 + scale, bias, mean, 1 + variance)

    x = b.Relu(convolve(b.input("image", FLOAT, ["batch", 3, "height", "width"]), 3, 16, 2))
    x = b.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
    x = b.Relu(b.Add(x, convolve(b.Relu(convolve(x, 16, 16)), 16, 16)))
    logits = b.dense(b.Flatten(b.GlobalAveragePool(x)), 16, 10)
    return b.finish(logits=(logits, FLOAT, ["batch", 10]))


def bert():
    """One encoder layer, spelled as PyTorch exports it."""
    b = Builder(2)
    ids = b.input("input_ids", INT64, ["batch", "length"])
    mask = b.input("attention_mask", INT64, ["batch", "length"])

    def norm(x):
        return b.LayerNormalization(x, 1 + b.normal(WIDTH, scale=0.1), b.normal(WIDTH, scale=0.1))

    def heads(x, order):
        split = b.Reshape(b.dense(x, WIDTH, WIDTH), [0, 0, HEADS, WIDTH // HEADS])
        return b.Transpose(split, perm=order)

    positions = b.Slice(b.normal(POSITIONS, WIDTH), [0], b.Shape(ids, start=1))
    x = norm(b.Add(b.Gather(b.normal(VOCABULARY, WIDTH), ids), positions))
    absent = b.Sub(1.0, b.Cast(b.Unsqueeze(mask, [1, 2]), to=FLOAT))
    scores = b.MatMul(heads(x, [0, 2, 1, 3]), heads(x, [0, 2, 3, 1]))
    scores = b.Add(b.Div(scores, 4.0), b.Mul(absent, float(np.finfo(np.float32).min)))
    mixed = b.MatMul(b.Softmax(scores), heads(x, [0, 2, 1, 3]))
    mixed = b.Reshape(b.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, WIDTH])
    x = norm(b.Add(x, b.dense(mixed, WIDTH, WIDTH)))
    wide = b.dense(x, WIDTH, 2 * WIDTH)
    wide = b.Mul(b.Mul(wide, 0.5), b.Add(b.Erf(b.Div(wide, 2**0.5)), 1.0))
    x = norm(b.Add(x, b.dense(wide, 2 * WIDTH, WIDTH)))
    pooled = b.Tanh(b.dense(b.Gather(x, 0, axis=1), WIDTH, WIDTH))
    return b.finish(
        hidden=(x, FLOAT, ["batch", "length", WIDTH]), pooled=(pooled, FLOAT, ["batch", WIDTH])
    )


def shift(amount):
    """y = x + amount, so an answer shows which file gave it."""
    b = Builder()
    y = b.Add(
        b.input("x", FLOAT, ["batch", 4]),
        np.full(4, amount, np.float32) + np.arange(4, dtype=np.float32) / 8,
    )
    return b.finish(y=(y, FLOAT, ["batch", 4]))


def shifted(x, amount):
    return x + np.float32(amount) + np.arange(4, dtype=np.float32) / 8


def table(offset, rows):
    """y = index + offset, looked up in `rows` KiB of weights."""
    b = Builder()
    values = np.repeat(np.arange(rows, dtype=np.float32)[:, None] + offset, 256, axis=1)
    y = b.Gather(values, b.input("index", INT64, ["batch", 1]))
    return b.finish(y=(y, FLOAT, ["batch", 1, 256]))


def centred():
    """Subtracts the mean of the batch, and so mixes rows."""
    b = Builder()
    x = b.input("x", FLOAT, ["batch", 4])
    return b.finish(y=(b.Sub(x, b.ReduceMean(x, axes=[0])), FLOAT, ["batch", 4]))


def mean():
    """Averages along the length with no mask, so padding changes its answer."""
    b = Builder()
    y = b.ReduceMean(b.input("x", FLOAT, ["batch", "length"]), axes=[1])
    return b.finish(y=(y, FLOAT, ["batch", 1]))


def echo(dtypes):
    """Returns one input of each numpy type, reversed."""
    b = Builder()
    outputs = {}
    for dtype in map(np.dtype, dtypes):
        code = helper.np_dtype_to_tensor_dtype(dtype)
        x = b.input(f"in_{dtype.name}", code, ["batch", 2])
        outputs[f"out_{dtype.name}"] = (b.Gather(x, [1, 0], axis=1), code, ["batch", 2])
    return b.finish(**outputs)


def unsupported():
    b = Builder()
    text = b.input("text", TensorProto.STRING, [1])
    return b.finish(y=(b.StringNormalizer(text), TensorProto.STRING, [None]))


def images(batch, height=32, width=32, seed=0):
    random = np.random.default_rng(seed)
    return {"image": random.standard_normal((batch, 3, height, width), np.float32)}


def sentences(batch, length, seed=0):
    """Rows of different lengths, padded as a tokenizer would."""
    random = np.random.default_rng(seed)
    mask = np.arange(length) < random.integers(1, length + 1, (batch, 1))
    ids = random.integers(1, VOCABULARY, (batch, length)) * mask
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64)}


def oracle(model):
    """A function from inputs to onnxruntime's outputs."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))


def assert_close(outputs, expected, tolerance=1e-4):
    assert outputs.keys() == expected.keys()
    for name, want in expected.items():
        assert (outputs[name].shape, outputs[name].dtype) == (want.shape, want.dtype), name
        assert np.linalg.norm(outputs[name] - want) <= tolerance * np.linalg.norm(want), name


def write(repository: Path, name, model, config=None, version=1):
    """Puts a model in place at one stroke, as a careful deployment does."""
    folder = repository / name / str(version)
    folder.mkdir(parents=True, exist_ok=True)
    if config is not None:
        (repository / name / "config.pbtxt").write_text(config)
    (folder / ".part").write_bytes(model)
    (folder / ".part").rename(folder / "model.onnx")
