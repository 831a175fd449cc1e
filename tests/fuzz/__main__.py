"""Runs the libFuzzer targets of the asan preset, each until its time is up or it finds a fault.

python -m tests.fuzz --seconds 600 --only model http
"""

import argparse
import os
import subprocess
import sys

from tests.e2e.process import ROOT
from tests.fuzz.seeds import SEEDS

FOLDER = ROOT / "build/asan/fuzz"
FAST = {"ASAN_OPTIONS": "malloc_context_size=0"}  # Running a finding again gives those stacks.


def fuzz(name, seconds):
    """Returns whether it ran clean. The corpus is kept for the next run."""
    corpus, log = FOLDER / f"{name}_corpus", FOLDER / f"{name}.log"
    corpus.mkdir(exist_ok=True)
    for number, seed in enumerate(SEEDS[name]()):
        (corpus / f"seed{number}").write_bytes(seed)
    flags = [f"-max_total_time={seconds}", "-max_len=8192", "-timeout=30", "-rss_limit_mb=3072"]
    flags += [f"-artifact_prefix={FOLDER}/{name}-", "-entropic_scale_per_exec_time=1"]
    with log.open("w") as stream:
        command = [FOLDER / f"{name}_fuzzer", *flags, corpus]
        clean = subprocess.run(command, stderr=stream, env=FAST | os.environ).returncode == 0
    last_line = log.read_text(errors="replace").splitlines()[-1]
    print(f"{name}: {last_line if clean else f'found a fault; see {log}'}", flush=True)
    return clean


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--only", nargs="+", choices=SEEDS, default=SEEDS)
    args = parser.parse_args()
    failed = [name for name in args.only if not fuzz(name, args.seconds)]
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
