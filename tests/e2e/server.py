"""Runs inferd on free loopback ports, and talks to it through NVIDIA's tritonclient."""

import os
import re
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from pathlib import Path

import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import np_to_triton_dtype

ROOT = Path(__file__).parents[2]
INFERD = Path(os.environ.get("INFERD_BIN", ROOT / "build/release/bin")) / "inferd"
BACKEND = os.environ.get("INFERD_TEST_BACKEND", "vulkan")
PATIENCE = 300  # Seconds. CPU drivers compile slowly.


def eventually(condition):
    """Returns the first true value of `condition()`."""
    give_up = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < give_up, "the condition never came true"
        time.sleep(0.02)
    return value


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


class Server:
    def __init__(self, *flags, cache, backend=BACKEND, program=INFERD, env=None):
        self._log = tempfile.NamedTemporaryFile(suffix=".log")  # noqa: SIM115
        self._clients = []
        common = ["--address=127.0.0.1", "--grpc-port=0", "--http-port=0", "--metrics-port=0"]
        common += [f"--backend={backend}", f"--cache-dir={cache}", "--tune-seconds=0"]
        self.process = subprocess.Popen(
            [program, *common, *map(str, flags)],
            stdout=self._log,
            stderr=self._log,
            env={**os.environ, **(env or {})},
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for client in self._clients:
            client.close()
        self.process.kill()
        self.process.wait()
        self._log.close()

    @property
    def log(self):
        return Path(self._log.name).read_text()

    def await_log(self, pattern):
        def look():
            running = self.process.poll() is None
            match = re.search(pattern, self.log, re.MULTILINE)
            assert match or running, self.log
            return match

        return eventually(look)

    def await_ready(self):
        self.await_log(r'(info |"message":")ready|serving, but not ready')
        return self

    def address(self, purpose):
        """`purpose` is gRPC, HTTP or metrics."""
        return self.await_log(purpose + r" on ([\d.]+:\d+)")[1]

    def grpc(self, **options):
        self._clients.append(
            tritonclient.grpc.InferenceServerClient(self.address("gRPC"), **options)
        )
        return self._clients[-1]

    def http(self, **options):
        client = tritonclient.http.InferenceServerClient
        self._clients.append(client(self.address("HTTP"), network_timeout=PATIENCE, **options))
        return self._clients[-1]

    def fetch(self, path, body=None, headers=None, purpose="HTTP"):
        """Returns the status, headers and body of a plain HTTP request."""
        request = urllib.request.Request(
            f"http://{self.address(purpose)}{path}", body, headers or {}
        )
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            response = direct.open(request, timeout=PATIENCE)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, response.headers, response.read()

    def metric(self, series):
        """The sum of the samples whose name and labels start with `series`."""
        text = self.fetch("/metrics", purpose="metrics")[2].decode()
        samples = [line for line in text.splitlines() if line.startswith(series)]
        assert samples, text
        return sum(float(sample.rsplit(" ", 1)[1]) for sample in samples)

    def resident_bytes(self):
        pages = Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGE_SIZE")
