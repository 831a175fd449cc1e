"""Loads generated models of 1,000 to 10,000 nodes, and reports the time for each node."""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from tests.conformance.models import server_flags
from tests.zoo.inferd import Setting, add_common_arguments, serve
from tests.zoo.workers import Failure, log

WIDTH = 16
NODES = (1_000, 3_000, 10_000)

# Each is repeated, from {x} to {y}. Names that end in # are its own: w# is a matrix and b# a row.
BLOCKS = {
    "elementwise": "s# = Mul({x}, b#) t# = Tanh(s#) {y} = Add(t#, {x})",
    "branches": "p# = MatMul(x0, w#) r# = Relu(p#) {y} = Add({x}, r#)",
    "transformer": """
        n# = LayerNormalization({x}, b#) q# = MatMul(n#, w#) k# = Transpose<perm=[0, 2, 1]>(n#)
        l# = MatMul(q#, k#) p# = Softmax(l#) a# = MatMul(p#, n#)
        d# = Shape({x}) r# = Reshape(a#, d#) g# = Gelu(r#) {y} = Add({x}, g#)""",
}


def write_model(block: str, nodes: int, path: Path) -> None:
    count = nodes // (block.count(" = "))
    body = " ".join(
        block.format(x=f"x{i}", y=f"x{i + 1}").replace("#", str(i)) for i in range(count)
    )
    tensor = f"float[batch, length, {WIDTH}]"
    graph = f"g({tensor} x0) => ({tensor} x{count}) {{ {body} }}"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {graph}')
    rng = np.random.default_rng(0)
    for name, shape in ("w", (WIDTH, WIDTH)), ("b", (WIDTH,)):
        model.graph.initializer.extend(
            numpy_helper.from_array(rng.standard_normal(shape, np.float32), f"{name}{i}")
            for i in range(count if f"{name}#" in block else 0)
        )
    path.parent.mkdir(parents=True)
    onnx.save(model, path)


def seconds_to_load(
    args: argparse.Namespace, block: str, nodes: int, setting: Setting, deadline: float
) -> float:
    with tempfile.TemporaryDirectory() as folder:
        write_model(block, nodes, Path(folder, "models/model/1/model.onnx"))
        flags = server_flags(args, setting)
        times = []
        # The first load's compiles take as long at every size, and would hide the slope.
        for _ in range(3):
            with serve(args.bin, Path(folder, "models"), "model", flags, deadline) as server:
                times.append(server.metric("nv_model_load_duration_secs"))
        return min(times)


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python3 -m tests.conformance.load_time", description=__doc__
    )
    parser.add_argument("--only", nargs="+", choices=BLOCKS, default=list(BLOCKS))
    add_common_arguments(parser)
    args = parser.parse_args()
    deadline = time.monotonic() + args.time_limit
    linear = True
    for setting in args.settings or [Setting("fp32")]:
        for name in args.only:
            try:
                times = [seconds_to_load(args, BLOCKS[name], n, setting, deadline) for n in NODES]
            except Failure as failure:
                log(f"{name:<13}{setting!s:<14}FAILED: {failure}")
                return 1
            cells = (f"{n} nodes: {t:.2f} s" for n, t in zip(NODES, times, strict=True))
            log(f"{name:<13}{setting!s:<14}{', '.join(cells)}")
            linear &= times[-1] / NODES[-1] < 1.5 * times[0] / NODES[0]
    return int(not linear)


if __name__ == "__main__":
    sys.exit(main())
