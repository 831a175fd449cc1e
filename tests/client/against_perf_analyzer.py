"""Puts the same load on a running server with inferctl and with perf_analyzer.

python -m tests.client.against_perf_analyzer MODEL HOST:PORT CONCURRENCY [PERF_ANALYZER...]

An http:// URL selects HTTP. Nothing else may be calling the model.
"""

import csv
import resource
import subprocess
import sys
import tempfile

from tests.client.inferctl import inferctl_json

SECONDS = 3


def main(model, url, concurrency, *perf_analyzer):
    def answered():
        return inferctl_json("status", model, "--url", url)["models"][0]["requests"]

    def cpu_seconds():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    def ours():
        report = inferctl_json("bench", model, "-u", url, "-c", concurrency, "-d", SECONDS)
        return report["throughput"], report["latency_ms"]["p50"]

    def theirs(mode):
        with tempfile.NamedTemporaryFile("r") as table:
            command = [*(perf_analyzer or ["perf_analyzer"]), "-m", model, mode, "-f", table.name]
            command += ["-i", "http" if url.startswith("http://") else "grpc"]
            command += ["-u", url.removeprefix("http://"), f"--concurrency-range={concurrency}"]
            # Exactly three windows, whatever their spread.
            command += ["-p", str(SECONDS * 1000 // 3), "-s", "999"]
            subprocess.run(command, check=True, capture_output=True, timeout=120)
            (row,) = csv.DictReader(table)
        return float(row["Inferences/Second"]), float(row["p50 latency"]) / 1000

    print(f"{'':22}{'req/s':>9}{'p50 ms':>9}{'CPU us/request':>16}")
    for name, measure in {
        "inferctl": ours,
        "perf_analyzer --sync": lambda: theirs("--sync"),
        "perf_analyzer --async": lambda: theirs("--async"),
    }.items():
        requests, cpu = answered(), cpu_seconds()
        throughput, median = measure()
        cost = (cpu_seconds() - cpu) / (answered() - requests) * 1e6
        print(f"{name:22}{throughput:9.0f}{median:9.2f}{cost:16.1f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
