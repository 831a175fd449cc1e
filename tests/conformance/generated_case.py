"""Writes small models as test cases, with onnxruntime's answers as the expected outputs."""

import json
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

# The values of the varying sizes, in each data set. One loaded model gets them all.
SIZES = [
    {"N": 2, "S": 5, "T": 7, "P": 3, "H": 9, "W": 12},
    {"N": 1, "S": 1, "T": 4, "P": 6, "H": 13, "W": 7},
    {"N": 3, "S": 8, "T": 2, "P": 1, "H": 8, "W": 8},
]

Maker = Callable[[np.random.Generator, list[int], dict[str, int]], np.ndarray]


def between(low, high) -> Maker:
    """Uniform in [low, high). Either may name a size."""
    return lambda rng, shape, sizes: rng.uniform(sizes.get(low, low), sizes.get(high, high), shape)


@dataclass
class Case:
    """A graph in ONNX's text syntax. The outputs are the values whose names start with `y`."""

    name: str
    inputs: str
    body: str
    constants: str = ""
    opset: int = 21
    values: dict[str, Maker] = field(default_factory=dict)
    claims: dict = field(default_factory=dict)
    functions: str = ""
    equivalent: str = ""  # For onnxruntime, if it has the body's operators only on GPUs.

    def parse(self, body):
        imports = f'"": {self.opset}, "com.microsoft": 1, "local": 1'
        constants = f"<{self.constants}>" if self.constants else ""
        model = onnx.parser.parse_model(
            f"<ir_version: 10, opset_import: [{imports}]>"
            f"g({self.inputs}) => () {constants} {{ {body} }} {self.functions}"
        )
        names = [name for node in model.graph.node for name in node.output]
        model.graph.output.extend(onnx.ValueInfoProto(name=n) for n in names if n.startswith("y"))
        return model

    def make_input(self, value, rng, sizes):
        tensor = value.type.tensor_type
        shape = [sizes[d.dim_param] if d.dim_param else d.dim_value for d in tensor.shape.dim]
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        if value.name in self.values:
            return np.asarray(self.values[value.name](rng, shape, sizes)).astype(dtype)
        if dtype.kind == "f":
            return rng.standard_normal(shape).astype(dtype)
        low, high = {"b": (0, 2), "u": (0, 256), "i": (-64, 64)}[dtype.kind]
        return rng.integers(low, high, shape).astype(dtype)

    def write(self, root: Path):
        model = self.parse(self.body)
        reference = self.parse(self.equivalent or self.body)
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        session = onnxruntime.InferenceSession(reference.SerializeToString(), options)
        rng = np.random.default_rng(zlib.crc32(self.name.encode()))
        for index, sizes in enumerate(SIZES):
            folder = root / self.name / f"test_data_set_{index}"
            folder.mkdir(parents=True)
            inputs = {value.name: self.make_input(value, rng, sizes) for value in model.graph.input}
            outputs = session.run(None, inputs)
            for role, arrays in ("input", inputs.values()), ("output", outputs):
                for i, array in enumerate(arrays):
                    onnx.save_tensor(numpy_helper.from_array(array), folder / f"{role}_{i}.pb")
        for value, array in zip(model.graph.output, outputs, strict=True):
            dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
            value.CopyFrom(helper.make_tensor_value_info(value.name, dtype, [None] * array.ndim))
        onnx.save(model, root / self.name / "model.onnx")
        (root / self.name / "case.json").write_text(json.dumps(self.claims))
