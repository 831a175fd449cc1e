"""The Helm chart and the KServe runtime, judged by a real kube-apiserver. No pod runs."""

import json
import re
import subprocess

import pytest

from tests.deploy.tools import DEPLOY, free_ports, run, running, tool
from tests.e2e.server import ROOT, eventually

CHART = DEPLOY / "helm/inferd"
VERSION = re.search(r"project\(inferd VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]

EVERYTHING = {
    "gpu": {"count": 2, "groups": [109]},
    "models": {"volume": {"persistentVolumeClaim": {"claimName": "models"}}, "subPath": "prod"},
    "cache": {"volume": {"persistentVolumeClaim": {"claimName": "kernels"}}},
    "address": "::",
    "args": ["--precision=fp16", "--load-model=*"],
    "env": [{"name": "A", "value": "b"}],
    "tokenSecret": "token",
    "tlsSecret": "tls",
    "autoscaling": {"enabled": True},
    "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
    "grpcRoute": {"parentRefs": [{"name": "gateway"}]},
    "resources": {"limits": {"memory": "16Gi"}},
    "nodeSelector": {"pool": "gpu"},
    "tolerations": [{"key": "spot", "operator": "Exists"}],
}


def definition(group, version, kind):
    """Other projects' kinds, without their schemas."""
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    served = {"served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": f"{kind.lower()}s.{group}",
            "annotations": {"api-approved.kubernetes.io": "unapproved"},
        },
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": f"{kind.lower()}s"},
            "versions": [{"name": version, **served}],
        },
    }


class Cluster:
    def __init__(self, config):
        self.flags = [f"--kubeconfig={config}"]

    def kubectl(self, *args, stdin=None):
        return run(tool("kubectl"), *self.flags, *args, stdin=stdin).stdout

    def create(self, manifest, *flags):
        self.kubectl("create", "--validate=strict", "-f", "-", *flags, stdin=json.dumps(manifest))

    def admit_pod(self, spec):
        """Unlike a Deployment, a pod is refused if it breaks the namespace's security level."""
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, "spec": spec}
        self.create(pod, "--dry-run=server")

    def install(self, name, values):
        """Returns what the server then holds, by kind."""
        run(tool("helm"), *self.flags, "install", name, CHART, "-f", "-", stdin=json.dumps(values))
        kinds = "deployments,services,pdb,hpa,servicemonitors,grpcroutes"
        found = self.kubectl("get", kinds, "-l", f"app.kubernetes.io/instance={name}", "-o", "json")
        by_kind = {}
        for item in json.loads(found)["items"]:
            by_kind.setdefault(item["kind"], []).append(item["spec"])
        return by_kind


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    store, peer, api = (f"127.0.0.1:{port}" for port in free_ports(3))
    key, tokens, config = folder / "key.pem", folder / "tokens.csv", folder / "config"
    run("openssl", "genrsa", "-out", key, 2048)
    tokens.write_text("test,admin,1,system:masters\n")
    server = {"server": f"https://{api}", "insecure-skip-tls-verify": True}
    settings = {
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": "test"}}],
    }
    config.write_text(json.dumps(settings))
    cluster = Cluster(config)
    with (
        running(
            tool("etcd"),
            f"--data-dir={folder}/etcd",
            f"--listen-client-urls=http://{store}",
            f"--advertise-client-urls=http://{store}",
            f"--listen-peer-urls=http://{peer}",
        ),
        running(
            tool("kube-apiserver"),
            f"--etcd-servers=http://{store}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={api.split(':')[1]}",
            f"--cert-dir={folder}",
            f"--token-auth-file={tokens}",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-account-issuer=test",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--disable-admission-plugins=ServiceAccount",
        ),
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("KUBECACHEDIR", str(folder / "cache"))
        ask = [tool("kubectl"), *cluster.flags, "get", "--raw", "/readyz"]
        eventually(lambda: subprocess.run(ask, capture_output=True).returncode == 0)
        cluster.kubectl("label", "ns", "default", "pod-security.kubernetes.io/enforce=restricted")
        cluster.create(definition("monitoring.coreos.com", "v1", "ServiceMonitor"))
        cluster.create(definition("gateway.networking.k8s.io", "v1", "GRPCRoute"))
        cluster.create(definition("serving.kserve.io", "v1alpha1", "ServingRuntime"))
        cluster.create(definition("serving.kserve.io", "v1beta1", "InferenceService"))
        cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
        yield cluster


@pytest.mark.parametrize(
    ("vendor", "resource"),
    [("nvidia", "nvidia.com/gpu"), ("amd", "amd.com/gpu"), ("intel", "gpu.intel.com/i915")],
)
def test_defaults_install_for_each_vendor(cluster, vendor, resource):
    installed = cluster.install(vendor, {"gpu": {"vendor": vendor}})
    assert installed.keys() == {"Deployment", "Service", "PodDisruptionBudget"}
    pod = installed["Deployment"][0]["template"]["spec"]
    assert pod["containers"][0]["resources"]["limits"] == {resource: "1"}
    assert pod["containers"][0]["image"] == f"inferd:{VERSION}"
    cluster.admit_pod(pod)


def test_every_option_installs(cluster):
    installed = cluster.install("everything", EVERYTHING)
    assert {"HorizontalPodAutoscaler", "ServiceMonitor", "GRPCRoute"} < installed.keys()
    template = installed["Deployment"][0]["template"]
    cluster.admit_pod(template["spec"])
    (container,) = template["spec"]["containers"]
    assert {"--device=0,1", "--address=::", "--load-model=*"} < set(container["args"])
    assert container["readinessProbe"]["httpGet"]["scheme"] == "HTTPS"
    for service in installed["Service"]:
        assert service["selector"].items() <= template["metadata"]["labels"].items()
        targets = {port["targetPort"] for port in service["ports"]}
        assert targets <= {port["name"] for port in container["ports"]}


def test_an_unknown_vendor_is_refused():
    refused = run(tool("helm"), "template", CHART, "--set", "gpu.vendor=other", code=1)
    assert "gpu.vendor must be" in refused.stderr


def test_the_kserve_runtime_makes_a_valid_pod(cluster):
    cluster.kubectl("create", "-f", DEPLOY / "kserve")
    spec = json.loads(cluster.kubectl("get", "servingruntime", "inferd", "-o", "json"))["spec"]
    assert spec["containers"][0]["image"] == f"inferd:{VERSION}"
    cluster.admit_pod({"containers": spec["containers"], "volumes": spec["volumes"]})
