"""Runs inferd on free loopback ports. It needs only the standard library."""

import json
import os
import re
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from pathlib import Path

ROOT = Path(__file__).parents[2]
INFERD = Path(os.environ.get("INFERD_BIN", ROOT / "build/release/bin")) / "inferd"
UNDER_ASAN = INFERD.parents[1].name == "asan"  # Which holds on to freed memory.
BACKEND = os.environ.get("INFERD_TEST_BACKEND", "vulkan")
PATIENCE = 300  # Seconds. CPU drivers compile slowly.


def eventually(condition):
    """Returns the first true value of `condition()`."""
    give_up = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < give_up, "the condition never came true"
        time.sleep(0.02)
    return value


class ServerProcess:
    def __init__(self, *flags, cache, backend=BACKEND, program=INFERD, env=None):
        self._log = tempfile.NamedTemporaryFile(suffix=".log")  # noqa: SIM115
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

    def bench(self, model, *flags, over_http=False):
        """The report of `inferctl bench`."""
        url = f"http://{self.address('HTTP')}" if over_http else self.address("gRPC")
        command = [INFERD.with_name("inferctl"), "bench", model, f"--url={url}", "--json", *flags]
        result = subprocess.run(command, capture_output=True, timeout=2 * PATIENCE)
        assert result.stdout, result.stderr
        return json.loads(result.stdout)

    def cpu_seconds(self):
        user, system = Path(f"/proc/{self.process.pid}/stat").read_text().split()[13:15]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def resident_bytes(self):
        return self.memory("VmRSS")

    def memory(self, kind):
        """The bytes of one line in /proc/PID/status."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(kind + r":\s*(\d+) kB", status)[1]) * 1024
