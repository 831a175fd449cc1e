"""The inputs that each fuzzer starts from."""

import gzip
import json
import tempfile
import zlib
from pathlib import Path

from google.protobuf import json_format, text_format
from tritonclient.grpc import model_config_pb2, service_pb2

from tests.conformance import image_cases, sequence_cases, tensor_cases
from tests.e2e import models

REGION = {"shared_memory_region": "r", "shared_memory_byte_size": 16, "shared_memory_offset": 8}
TYPED_FIELDS = {
    "BOOL": "bool_contents",
    "INT8": "int_contents",
    "UINT16": "uint_contents",
    "INT64": "int64_contents",
    "UINT64": "uint64_contents",
    "FP16": "fp32_contents",
    "FP32": "fp32_contents",
    "FP64": "fp64_contents",
}
CONFIGS = [
    'name: "m" platform: "onnxruntime_onnx" version_policy { specific { versions: [1, 3] } }',
    'default_model_filename: "other.onnx" instance_group { count: 2 kind: KIND_GPU gpus: 0 }',
    """max_batch_size: 8 input { name: "x" data_type: TYPE_FP32 dims: [2, 2] reshape { shape: 4 } }
    output { name: "y" dims: -1 label_filename: "labels" } version_policy { all {} }
    output { name: "total" dims: [1, 1] reshape { shape: 1 } }""",
    """max_batch_size: 0 input { name: "x" dims: [-1, 2, -1, 1] reshape { shape: [-1, -1] } }""",
    """dynamic_batching { preferred_batch_size: [2, 4] max_queue_delay_microseconds: 5
      priority_levels: 2 default_priority_level: 1 default_queue_policy { max_queue_size: 3 }
      priority_queue_policy {
        key: 2 value { timeout_action: DELAY default_timeout_microseconds: 9 } } }""",
    """parameters { key: "inferd.pad_to_longest" value { string_value: "true" } }
    parameters { key: "inferd.precision" value { string_value: "fp16" } }
    version_policy { latest { num_versions: 2 } }""",
    """optimization { execution_accelerators { gpu_execution_accelerator {
      name: "tensorrt" parameters { key: "precision_mode" value: "FP16" } } } }""",
    *(
        f"""max_batch_size: 4 model_warmup {{ name: "w" batch_size: 2 count: 2
          inputs {{ key: "x" value {{ data_type: TYPE_FP32 dims: 4 {source} }} }} }}"""
        for source in ("zero_data: true", "random_data: true", 'input_data_file: "x"')
    ),
]


def model_seeds():
    yield from (models.cnn(), models.shift(1), models.table(0, 2), models.centred())
    with tempfile.TemporaryDirectory() as folder:
        for case in image_cases.CASES + sequence_cases.CASES + tensor_cases.CASES:
            case.write(Path(folder))
            yield Path(folder, case.name, "model.onnx").read_bytes()


def config_seeds():
    for text in CONFIGS:
        yield text.encode()
        config = text_format.Parse(text, model_config_pb2.ModelConfig())
        yield json_format.MessageToJson(config, indent=None).encode()


def requests():
    """Yields a model's name, and a request in the form that HTTP takes."""
    for model, shape in ("batched", [1, 4]), ("plain", [1, 4]), ("reshaped", [1, 2, 2]):
        x = {"name": "x", "datatype": "FP32", "shape": shape}
        classes = {"name": "y", "parameters": {"classification": 2}}
        options = {"id": "a", "parameters": {"priority": 1, "timeout": 10**6}}
        yield model, {"inputs": [x | {"data": [1, 2, 3, 4]}], "outputs": [classes], **options}
        placed = {"name": "y", "parameters": REGION}
        yield model, {"inputs": [x | {"parameters": REGION}], "outputs": [placed]}
    for datatype in TYPED_FIELDS:
        data = [True, False] if datatype == "BOOL" else [1, 0]
        x = {"name": "x", "data": data, "datatype": datatype, "shape": [1, 2]}
        yield "batched", {"inputs": [x]}


def grpc_seeds():
    def add_parameters(message, source):
        for key, value in source.get("parameters", {}).items():
            kind = "string_param" if isinstance(value, str) else "int64_param"
            setattr(message.parameters[key], kind, value)

    for model, request in requests():
        message = service_pb2.ModelInferRequest(model_name=model, model_version="1")
        add_parameters(message, request)
        for output in request.get("outputs", []):
            add_parameters(message.outputs.add(name=output["name"]), output)
        (x,) = request["inputs"]
        tensor = message.inputs.add(name=x["name"], datatype=x["datatype"], shape=x["shape"])
        add_parameters(tensor, x)
        getattr(tensor.contents, TYPED_FIELDS[x["datatype"]]).extend(x.get("data", []))
        yield message.SerializeToString()
        tensor.ClearField("contents")
        message.raw_input_contents.append(bytes(16))
        yield message.SerializeToString()


def http_seeds():
    def call(method, target, body=b"", json_length="", encoding=""):
        return f"{method}\n/v2{target}\n{json_length}\n{encoding}\n".encode() + body

    for model, request in requests():
        yield call("POST", f"/models/{model}/versions/1/infer", json.dumps(request).encode())
    infer = "/models/batched/infer"
    nested = (
        b'{"inputs":[{"name":"x","datatype":"FP32","shape":[2,2],"data":[[NaN,1e9],[-0.5,2]]}]}'
    )
    yield call("POST", infer, nested)
    yield call("POST", infer, gzip.compress(nested), encoding="gzip")
    yield call("POST", infer, zlib.compress(nested), encoding="deflate")
    x = {"name": "x", "datatype": "FP32", "shape": [1, 2], "parameters": {"binary_data_size": 8}}
    header = json.dumps({"inputs": [x], "parameters": {"binary_data_output": True}}).encode()
    yield call("POST", infer, header + bytes(8), len(header))
    yield call("POST", infer, bytes(8), 0)
    for target in "", "/health/ready", "/models/stats", "/systemsharedmemory/region/r/status":
        yield call("GET", target)
    for action in "", "/ready", "/config", "/stats", "/versions/1/trace/setting":
        yield call("GET", f"/models/pl%61in{action}?a=b")
    yield call("POST", "/repository/index", b'{"ready": true}')
    yield call("POST", "/repository/models/plain/load", b'{"parameters": {"config": "{}"}}')


SEEDS = {"model": model_seeds, "grpc": grpc_seeds, "http": http_seeds, "config": config_seeds}
