"""A KServe v2 server that is not inferd: no extensions, typed gRPC contents, JSON-only HTTP.

Its one model, "echo", returns its inputs. Tests see what arrived, and can delay or alter replies.
"""

import json
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
import numpy as np
from tritonclient.grpc import service_pb2 as pb
from tritonclient.grpc import service_pb2_grpc
from tritonclient.utils import np_to_triton_dtype, triton_to_np_dtype

CONTENTS = {"FP32": "fp32_contents", "INT64": "int64_contents", "UINT8": "uint_contents"}


class Refusal(Exception):
    """Raised by `PlainServer.answer` to fail a request."""


class PlainServer(service_pb2_grpc.GRPCInferenceServiceServicer):
    def __init__(self, inputs, token=None, tls=None, grpc_options=()):
        """`inputs` maps names to (datatype, shape). `tls` is both ends' (certificate, key)."""
        self.tensors = [{"name": n, "datatype": t, "shape": s} for n, (t, s) in inputs.items()]
        self.token = token
        self.ready = True
        self.answer = lambda arrays: arrays
        self.received = []

        self._grpc = grpc.server(ThreadPoolExecutor(32), options=grpc_options)
        service_pb2_grpc.add_GRPCInferenceServiceServicer_to_server(self, self._grpc)
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.socket.listen(128)
        self._http.plain = self
        if tls:
            cert, key = (path.read_bytes() for path in tls)
            credentials = grpc.ssl_server_credentials([(key, cert)], cert, True)
            port = self._grpc.add_secure_port("127.0.0.1:0", credentials)
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tls[0])
            context.load_cert_chain(*tls)
            context.verify_mode = ssl.CERT_REQUIRED
            self._http.socket = context.wrap_socket(self._http.socket, server_side=True)
        else:
            port = self._grpc.add_insecure_port("127.0.0.1:0")
        secure = "s" if tls else ""
        self.urls = {
            "grpc": f"grpc{secure}://127.0.0.1:{port}",
            "http": f"http{secure}://127.0.0.1:{self._http.server_port}",
        }
        self._grpc.start()
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self):
        self._grpc.stop(0).wait()
        self._http.shutdown()
        self._http.server_close()

    def admits(self, authorization):
        return authorization == (self.token and f"Bearer {self.token}")

    def run(self, arrays):
        self.received.append(arrays)
        return self.answer(arrays)

    def ServerMetadata(self, request, context):
        if not self.admits(dict(context.invocation_metadata()).get("authorization")):
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "wrong token")
        return pb.ServerMetadataResponse(name="plain", version="1")

    def ServerReady(self, request, context):
        return pb.ServerReadyResponse(ready=self.ready)

    def ModelReady(self, request, context):
        return pb.ModelReadyResponse(ready=self.ready)

    def ModelMetadata(self, request, context):
        if request.name != "echo":
            context.abort(grpc.StatusCode.NOT_FOUND, f"no model «{request.name}», 100% sure")
        return pb.ModelMetadataResponse(name="echo", inputs=self.tensors, outputs=self.tensors)

    def _infer(self, request):
        arrays = {
            tensor.name: np.frombuffer(raw, triton_to_np_dtype(tensor.datatype)).reshape(
                tensor.shape
            )
            for tensor, raw in zip(request.inputs, request.raw_input_contents, strict=True)
        }
        response = pb.ModelInferResponse(model_name="echo", id=request.id)
        for name, array in self.run(arrays).items():
            datatype = np_to_triton_dtype(array.dtype)
            output = response.outputs.add(name=name, datatype=datatype, shape=array.shape)
            getattr(output.contents, CONTENTS[datatype]).extend(array.ravel().tolist())
        return response

    def ModelInfer(self, request, context):
        try:
            return self._infer(request)
        except Refusal as refusal:
            context.abort(grpc.StatusCode.INTERNAL, str(refusal))

    def ModelStreamInfer(self, requests, context):
        for request in requests:
            try:
                yield pb.ModelStreamInferResponse(infer_response=self._infer(request))
            except Refusal as refusal:
                yield pb.ModelStreamInferResponse(error_message=str(refusal))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def _reply(self, status, body):
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        self.wfile.write(b"%x\r\n%s\r\n0\r\n\r\n" % (len(data), data))

    def do_GET(self):
        plain = self.server.plain
        if not plain.admits(self.headers["Authorization"]):
            self._reply(401, {"error": "wrong token"})
        elif self.path == "/v2":
            self._reply(200, {"name": "plain", "version": "1", "extensions": []})
        elif self.path.endswith("/ready"):
            self._reply(200 if plain.ready else 503, {})
        elif self.path == "/v2/models/echo":
            self._reply(200, {"name": "echo", "inputs": plain.tensors, "outputs": plain.tensors})
        else:
            self._reply(404, {"error": "no model"})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        arrays = {
            t["name"]: np.array(t["data"], triton_to_np_dtype(t["datatype"])).reshape(t["shape"])
            for t in request["inputs"]
        }
        try:
            outputs = [
                {
                    "name": name,
                    "datatype": np_to_triton_dtype(array.dtype),
                    "shape": array.shape,
                    "data": array.tolist(),
                }
                for name, array in self.server.plain.run(arrays).items()
            ]
        except Refusal as refusal:
            self._reply(500, {"error": str(refusal)})
        else:
            self._reply(200, {"model_name": "echo", "outputs": outputs})
