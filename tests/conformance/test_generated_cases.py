"""Compares operators with onnxruntime where ONNX's node tests stop: at sizes that vary, in unusual
combinations of attributes, and in the com.microsoft domain."""

import subprocess
from pathlib import Path

import pytest

from tests.conformance import image_cases, sequence_cases, tensor_cases

RUN_CASES = Path(__file__).parents[2] / "build/release/test/run_cases"


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    root = tmp_path_factory.mktemp("cases")
    for case in image_cases.CASES + sequence_cases.CASES + tensor_cases.CASES:
        case.write(root)
    return root


# Each case costs a device some compiles, so each backend takes a different fifth of them.
@pytest.mark.parametrize(
    ("on", "shard", "shards"), [("evaluator", 0, 1), ("vulkan", 0, 5), ("opencl", 1, 5)]
)
def test_answers_match_onnxruntime(cases, on, shard, shards):
    command = [RUN_CASES, f"--on={on}", f"--shard={shard}", f"--shards={shards}", cases]
    result = subprocess.run(command, capture_output=True, text=True, timeout=1200)
    assert result.returncode == 0, result.stdout + result.stderr
