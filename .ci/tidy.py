"""Runs clang-tidy on every source file of the build, skipping those known to be clean.

A file is known to be clean if it passed before with the same command, configuration, packages and
contents of all the project's files that it includes, in any checkout.
"""

import argparse
import hashlib
import json
import os
import re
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


def clang_flags(command: str) -> list[str]:
    """GCC's flags, less its precompiled header: each file must then include what it uses."""
    words = iter(shlex.split(command)[1:])
    flags = []
    for word in words:
        if word in ("-include", "-o", "-c"):
            next(words)
        elif not word.startswith("-W"):
            flags.append(word)
    # The environment's GCC searches this by itself, so CMake may leave it out.
    if (include := str(ENV / "include")) not in flags:
        paths_end = next(i for i, flag in enumerate(flags) if flag.startswith("-O"))
        flags[paths_end:paths_end] = ["-isystem", include]
    sysroot = next(ENV.glob("*-conda-linux-gnu/sysroot"))
    return [
        *flags,
        f"--target={sysroot.parent.name}",
        f"--sysroot={sysroot}",
        f"--gcc-toolchain={ENV}",
    ]


def add_included(path: Path, found: dict[Path, bytes]) -> None:
    """Adds the contents of a file, and of the project's files that it includes at any depth."""
    if path in found or not path.exists():
        return
    found[path] = path.read_bytes()
    for name in re.findall(r'^\s*#include "(.*)"', found[path].decode(), re.MULTILINE):
        for folder in (ROOT, BUILD / "generated"):
            add_included(folder / name, found)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, default=[ROOT], help="files or folders")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    args = parser.parse_args()

    CACHE.mkdir(parents=True, exist_ok=True)
    packages = [*ENV.glob("conda-meta/*.json"), *TIDY.parents[1].glob("conda-meta/clang-*.json")]
    setup = [sorted(path.name for path in packages), (ROOT / ".clang-tidy").read_text()]

    def check(entry: dict[str, str]) -> bool:
        flags = clang_flags(entry["command"])
        key = hashlib.sha256(repr([setup, flags]).replace(str(ROOT), "").encode())
        included: dict[Path, bytes] = {}
        add_included(Path(entry["file"]), included)
        for contents in included.values():
            key.update(hashlib.sha256(contents).digest())
        verdict = CACHE / key.hexdigest()
        if verdict.exists():
            return True
        command = [str(TIDY), "--quiet", entry["file"], "--", *flags, "-Werror=thread-safety"]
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
