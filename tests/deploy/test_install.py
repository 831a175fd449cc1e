"""`cmake --install`, and the launch lines that deploy/ holds."""

import json
import re
import shutil

import pytest

from tests.deploy.tools import DEPLOY, run
from tests.e2e.server import INFERD, ROOT, Server

ENV = ROOT / "build/env"
UNIT = DEPLOY / "systemd/inferd.service"


def test_an_outside_project_builds_against_the_installed_client(tmp_path):
    cmake, prefix, project = ENV / "bin/cmake", tmp_path / "prefix", tmp_path / "project"
    run(cmake, "--install", ROOT / "build/release", "--prefix", prefix)
    shutil.copytree(ROOT / "client/example", project)
    run(
        cmake,
        f"-S{project}",
        f"-B{project}/build",
        f"-DCMAKE_PREFIX_PATH={prefix};{ENV}",
        f"-DCMAKE_CXX_COMPILER={ENV}/bin/g++",
        f"-DCMAKE_C_COMPILER={ENV}/bin/gcc",
    )
    run(cmake, "--build", project / "build")

    assert run(prefix / "bin/inferctl", "--version").stdout.startswith("inferctl ")
    # An installed inferd does not look for the build tree's CPU drivers.
    driver = {"OCL_ICD_VENDORS": str(ROOT / "build/pocl/etc/OpenCL/vendors")}
    installed = {"program": prefix / "bin/inferd", "backend": "opencl", "env": driver}
    with Server(DEPLOY / "models", cache=tmp_path / "kernels", **installed) as server:
        answer = run(project / "build/classify", server.await_ready().address("gRPC")).stdout
    assert answer.strip().endswith(":square")


def launch_line(name):
    """The program and arguments of one way to start, with the example repository."""
    if name == "systemd":
        line = re.search(r"^ExecStart=\S+ (.*) \$INFERD_ARGS", UNIT.read_text(), re.MULTILINE)[1]
        words = [INFERD, *line.split()]
    elif name == "image":
        line = re.search(r"^CMD (.*)", (DEPLOY / "Containerfile").read_text(), re.MULTILINE)[1]
        words = [DEPLOY / "entrypoint.sh", *json.loads(line)]
    else:
        words = [DEPLOY / "entrypoint.sh", "tritonserver", "--model-store=/mnt/models"]
    return [re.sub(r"=/\S*models$", f"={DEPLOY}/models", str(word)) for word in words]


@pytest.mark.parametrize("name", ["systemd", "image", "image in place of Triton's"])
def test_a_launch_line_refuses_a_cpu_driver(name, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(INFERD.parent), prepend=":")
    monkeypatch.setenv("OCL_ICD_VENDORS", str(ROOT / "build/pocl/etc/OpenCL/vendors"))
    here = ["--address=127.0.0.1", "--backend=opencl", f"--cache-dir={tmp_path}"]
    assert "a GPU is required" in run(*launch_line(name), *here, code=1).stderr


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_systemd_accepts_the_unit(tmp_path):
    unit = tmp_path / UNIT.name
    unit.write_text(UNIT.read_text().replace("/opt/inferd/bin/inferd", str(INFERD)))
    assert UNIT.name not in run("systemd-analyze", "verify", unit).stderr
