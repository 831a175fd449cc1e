"""Measures a running inferd's throughput, latency and memory, with the client on the same host."""

import argparse
import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.bench.client import Client, Report, describe
from tests.bench.plan import Case, export, load_arrays
from tests.zoo.inferd import Setting, add_common_arguments, serve
from tests.zoo.workers import Failure, log, run

CASES = {
    "resnet50": Case("resnet50", 1),
    "bert_pooled": Case("bert_pooled", 1, 128),
    "minilm": Case("minilm", 1, 128),
}
LONE_LOADS = {"one caller": "--concurrency=1", "10 requests/s": "--rate=10"}
MB = 1e6


def write_empty_model(work: Path, case: Case) -> str:
    """Writes a model with the case's inputs and outputs that computes nothing. Returns its name."""

    def declare(name: str, array: Any) -> onnx.ValueInfoProto:
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        return helper.make_tensor_value_info(name, element, array.shape)

    inputs = [declare(path.stem, np.load(path)) for path in case.input_files(work)]
    answers = {f"output{i}": a for i, a in enumerate(load_arrays(case.expected_folder(work)))}
    nodes = [
        helper.make_node("Constant", [], [name], value=numpy_helper.from_array(answer))
        for name, answer in answers.items()
    ]
    graph = helper.make_graph(nodes, "empty", inputs, [declare(*each) for each in answers.items()])
    empty = replace(case, model=f"{case.model}_empty")
    empty.onnx_file(work).parent.mkdir(parents=True, exist_ok=True)
    opsets = [helper.make_opsetid("", 18)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), empty.onnx_file(work))
    return empty.model


class Benchmark:
    """One model under one setting."""

    def __init__(self, args: argparse.Namespace, case: Case, setting: Setting) -> None:
        self.args, self.case, self.setting = args, case, setting
        self.batch = replace(case, batch=args.batch)
        self.flags = [f"--cache-dir={args.work / 'cache'}", *setting.flags(), *args.flags]
        self.figures: dict[str, Any] = {"case": str(case), "setting": str(setting)}

    def run(self) -> None:
        args = self.args
        profiles = self._profile()
        empty = write_empty_model(args.work, self.case)
        flags = ["--allow-client-shm=true", *self.flags]
        with serve(args.bin, args.work / "models", empty, flags, args.deadline) as server:
            client = Client(args, server, args.deadline)
            self._load_and_weigh(client, profiles)
            self._call_alone(client, empty, profiles[0]["engine_ms"])
            self._saturate(client)

    def _profile(self) -> list[Report]:
        """The engine's own figures, for one item and for a batch."""
        work = self.args.work
        command = [self.args.bin / "inferd", "profile", self.case.onnx_file(work), "--json"]
        for case in (self.case, self.batch):
            for path in case.input_files(work):
                shape = ",".join(map(str, np.load(path, mmap_mode="r").shape))
                command.append(f"--shape={path.stem}:{shape}")
        printed = run([*command, *self.flags], self.args.deadline)
        return [json.loads(line) for line in printed.splitlines()]

    def _load_and_weigh(self, client: Client, profiles: list[Report]) -> None:
        """Counts from a server that holds the empty model, which leaves the driver's share out."""

        def host_bytes() -> int:
            pages = Path(f"/proc/{client.server.pid}/statm").read_text().split()[1]
            return int(pages) * os.sysconf("SC_PAGE_SIZE")

        host, device = host_bytes(), client.server.metric("inferd_device_memory_used_bytes")
        client.call("load", self.case.model)
        self.figures["host_bytes"] = {"empty": host, "loaded": (loaded := host_bytes())}
        log(f"  host memory: {loaded / MB:.0f} MB, {(loaded - host) / MB:.0f} above an empty model")
        for case, profile in zip((self.case, self.batch), profiles, strict=True):
            error = client.check_answer(case, self.setting)
            tensors = load_arrays(case.inputs_folder(self.args.work))
            tensors += load_arrays(case.expected_folder(self.args.work))
            staging, weights = sum(tensor.nbytes for tensor in tensors), profile["weight_bytes"]
            used = client.server.metric("inferd_device_memory_used_bytes") - device
            rest, live = used - weights - staging, profile["live_bytes"]
            self.figures[f"device_bytes, {case}"] = {
                "weights": weights,
                "activations": rest,
                "live": live,
            }
            log(
                f"  {case}: error {error:.0e}, engine {profile['engine_ms']:.3f} ms, "
                f"weights {weights / MB:.1f} MB, pinned staging {staging / MB:.1f}, "
                f"activations {rest / MB:.2f}, which is {rest / live:.2f}x the live ones"
            )

    def _call_alone(self, client: Client, empty: str, engine_ms: float) -> None:
        """An empty RPC is a call to the empty model, less the time that the server spent on it."""
        for name, flag in LONE_LOADS.items():
            latency = self._bench(client, name, self.case.model, flag)["latency_ms"]["p50"]
            report = self._bench(client, f"{name}, empty", empty, flag)
            inside = sum(ms for stage, ms in report["server"].items() if stage.endswith("_ms"))
            rpc = report["latency_ms"]["p50"] - inside
            extra = self.figures[f"{name}, extra_ms"] = latency - engine_ms - rpc
            log(
                f"  {name}: {latency:.3f} ms = engine {engine_ms:.3f} + RPC {rpc:.3f} + {extra:.3f}"
            )

    def _saturate(self, client: Client) -> None:
        load = (self.case.model, f"--concurrency={self.args.callers}")
        self._bench(client, "gRPC, saturated", *load)
        self._bench(client, "gRPC, shared memory", *load, "--shared-memory")
        self._bench(client, "HTTP, saturated", *load, over_http=True)

    def _bench(
        self, client: Client, name: str, model: str, *flags: str, over_http: bool = False
    ) -> Report:
        report = client.bench(model, *client.inputs(self.case), *flags, over_http=over_http)
        self.figures[name] = report
        log(f"  {name:<22}{describe(report)}")
        return report


def main() -> int:
    parser = argparse.ArgumentParser(prog="python3 -m tests.bench.serving", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=CASES, default=["resnet50", "bert_pooled"])
    add("--duration", type=float, default=2, help="seconds of each load")
    add("--callers", type=int, default=192, help="in a saturating load")
    add("--batch", type=int, default=32, help="the larger size at which memory is measured")
    add("--out", type=Path, default=Path("build/bench"), help="gets serving.json")
    add_common_arguments(parser)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    args.deadline = time.monotonic() + args.time_limit

    cases = [CASES[name] for name in args.only]
    with ThreadPoolExecutor(args.jobs) as pool:
        exports = {
            case: pool.submit(
                export, args.work, [case, replace(case, batch=args.batch)], args.deadline
            )
            for case in cases
        }
    records = []
    for setting in args.settings or [Setting("fp16")]:
        for case in cases:
            log(f"{case} {setting}")
            benchmark = Benchmark(args, case, setting)
            try:
                exports[case].result()
                benchmark.run()
            except Failure as failure:
                log(f"  {failure}")
                benchmark.figures["failure"] = str(failure)
            records.append(benchmark.figures)
            (args.out / "serving.json").write_text(json.dumps(records))
    return int(any("failure" in record for record in records))


if __name__ == "__main__":
    sys.exit(main())
