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


def launch_flags(name):
    text = (DEPLOY / name).read_text()
    if name == "Containerfile":
        lines = re.findall(r"^(?:ENTRYPOINT|CMD) (.*)", text, re.MULTILINE)
        return [word for line in lines for word in json.loads(line)][1:]
    return re.search(r"^ExecStart=\S+ (.*) \$INFERD_ARGS", text, re.MULTILINE)[1].split()


@pytest.mark.parametrize("name", ["Containerfile", "systemd/inferd.service"])
def test_a_launch_line_refuses_a_cpu_driver(name, tmp_path):
    cpu_only = {"OCL_ICD_VENDORS": str(ROOT / "build/pocl/etc/OpenCL/vendors")}
    flags = [re.sub(r"(?<=repository=).*", str(DEPLOY / "models"), f) for f in launch_flags(name)]
    with Server(*flags, "--address=127.0.0.1", cache=tmp_path, backend="opencl", env=cpu_only) as s:
        assert s.process.wait(120) == 1
        assert "GPU" in s.log


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_systemd_accepts_the_unit(tmp_path):
    unit = tmp_path / UNIT.name
    unit.write_text(UNIT.read_text().replace("/opt/inferd/bin/inferd", str(INFERD)))
    assert UNIT.name not in run("systemd-analyze", "verify", unit).stderr
