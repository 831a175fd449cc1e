"""gRPC messages as plain bytes: far cheaper than a client library's, and free to be wrong."""

INFER = "/inference.GRPCInferenceService/ModelInfer"
STREAM_INFER = "/inference.GRPCInferenceService/ModelStreamInfer"


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number >> 7)


def field(number, content):
    """A string, a message or a packed list."""
    return varint(number << 3 | 2) + varint(len(content)) + content


def infer_request(model, name, datatype, shape, data):
    """A ModelInferRequest with one input."""
    tensor = field(1, name.encode()) + field(2, datatype.encode())
    tensor += field(3, b"".join(map(varint, shape)))
    return field(1, model.encode()) + field(5, tensor) + field(7, data)
