"""Runs clang-tidy on every source file of a finished build, skipping those known to be clean.

A file is known to be clean if it passed before with the same command, configuration, packages and
contents of all the project's files that it includes, in any checkout.
"""

import argparse
import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build/release"
ENV = ROOT / "build/env"
TIDY = ROOT / "build/tools/bin/clang-tidy"
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "inferd-tidy"


def output_of(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def clang_flags(command: str) -> list[str]:
    """GCC's flags, less its precompiled header: each file must then include what it uses."""
    words = iter(shlex.split(command)[1:])
    flags = []
    for word in words:
        if word in ("-include", "-o", "-c"):
            next(words)
        elif not word.startswith("-W"):
            flags.append(word)
    sysroot = next(ENV.glob("*-conda-linux-gnu/sysroot"))
    return [
        *flags,
        f"--target={sysroot.parent.name}",
        f"--sysroot={sysroot}",
        f"--gcc-toolchain={ENV}",
    ]


def dependencies() -> dict[Path, list[Path]]:
    """The project's files that each object file was compiled from."""
    found = {}
    for record in output_of(ENV / "bin/ninja", "-C", BUILD, "-t", "deps").strip().split("\n\n"):
        heading, *lines = record.splitlines()
        paths = (Path(os.path.normpath(BUILD / line.strip())) for line in lines)
        found[BUILD / heading.partition(":")[0]] = sorted(
            path
            for path in paths
            if path.is_relative_to(ROOT)
            and not path.is_relative_to(ENV)
            and "cmake_pch" not in path.name
        )
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, default=[ROOT], help="files or folders")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    args = parser.parse_args()

    CACHE.mkdir(parents=True, exist_ok=True)
    packages = sorted(path.name for path in (ENV / "conda-meta").glob("*.json"))
    setup = [
        packages,
        output_of(TIDY, "--version").split("\n")[:2],
        (ROOT / ".clang-tidy").read_text(),
    ]
    included = dependencies()

    def check(entry: dict[str, str]) -> bool:
        flags = clang_flags(entry["command"])
        key = hashlib.sha256(repr([setup, flags]).replace(str(ROOT), "").encode())
        for path in included[BUILD / entry["output"]]:
            key.update(hashlib.sha256(path.read_bytes()).digest())
        verdict = CACHE / key.hexdigest()
        if verdict.exists():
            return True
        command = [str(TIDY), "--quiet", entry["file"], "--", *flags]
        result = subprocess.run(command, cwd=BUILD, capture_output=True, text=True)
        if result.returncode == 0:
            verdict.touch()
        else:
            print(result.stdout + result.stderr, flush=True)
        return result.returncode == 0

    entries = [
        entry
        for entry in json.loads((BUILD / "compile_commands.json").read_text())
        if not Path(entry["file"]).is_relative_to(BUILD)
        and any(Path(entry["file"]).is_relative_to(path.resolve()) for path in args.paths)
    ]
    with ThreadPoolExecutor(args.jobs) as pool:
        failures = list(pool.map(check, entries)).count(False)
    print(f"clang-tidy: findings in {failures} of {len(entries)} files")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
