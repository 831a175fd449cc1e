"""Runs inferd on free loopback ports, and talks to it through NVIDIA's tritonclient."""

import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import np_to_triton_dtype

from tests.e2e.process import BACKEND, INFERD, PATIENCE, ROOT, ServerProcess, eventually

__all__ = [
    "BACKEND",
    "INFERD",
    "PATIENCE",
    "ROOT",
    "Server",
    "arrays",
    "eventually",
    "infer",
    "tensors",
]


def tensors(protocol, inputs, **options):
    """`protocol` is tritonclient.grpc or tritonclient.http."""
    made = []
    for name, array in inputs.items():
        made.append(protocol.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype)))
        made[-1].set_data_from_numpy(array, **options)
    return made


def arrays(result):
    response = result.get_response()
    if isinstance(response, dict):
        return {output["name"]: result.as_numpy(output["name"]) for output in response["outputs"]}
    return {output.name: result.as_numpy(output.name) for output in response.outputs}


def infer(client, model, inputs, **options):
    is_grpc = isinstance(client, tritonclient.grpc.InferenceServerClient)
    protocol = tritonclient.grpc if is_grpc else tritonclient.http
    return arrays(client.infer(model, tensors(protocol, inputs), **options))


class Server(ServerProcess):
    def __init__(self, *flags, **options):
        super().__init__(*flags, **options)
        self._clients = []

    def __exit__(self, *_):
        for client in self._clients:
            client.close()
        super().__exit__()

    def grpc(self, **options):
        self._clients.append(
            tritonclient.grpc.InferenceServerClient(self.address("gRPC"), **options)
        )
        return self._clients[-1]

    def http(self, **options):
        client = tritonclient.http.InferenceServerClient
        self._clients.append(client(self.address("HTTP"), network_timeout=PATIENCE, **options))
        return self._clients[-1]
