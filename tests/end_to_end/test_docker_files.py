"""What can be checked of `docker/` without an engine or a Kubernetes."""

import json
import os
import re
import shlex
import subprocess
import tomllib
from importlib import metadata
from pathlib import Path

import jsonschema
import yaml
from dockerfile_parse import DockerfileParser
from ray.autoscaler._private.docker import docker_start_cmds
from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

from faceshard.schemas.load import load_recipe
from tests.helpers import ROOT, cli

DOCKER = ROOT / "docker"
RUNTIMES = {"cpu": "cpu", "cuda": "gpu", "cuda12": "gpu-cuda12"}  # each target's extra


def stages():
    """Return each stage's instructions, after those of the stage that it builds on."""
    found = {}
    with (DOCKER / "Dockerfile").open("rb") as file:
        for line in DockerfileParser(fileobj=file).structure:
            if line["instruction"] == "FROM":
                parent, _, name = line["value"].split()
                stage = found[name] = [*found.get(parent, [])]
            elif line["instruction"] != "COMMENT":
                stage.append((line["instruction"], line["value"]))
    return found


def variables(target):
    pairs = [pair for kind, value in stages()[target] if kind == "ENV" for pair in value.split()]
    return dict(pair.split("=") for pair in pairs)


def nightly_config():
    return next(yaml.safe_load_all((DOCKER / "kuberay-nightly.yaml").read_text()))["data"]


def test_the_images_are_whole_unprivileged_and_hold_no_token():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    copied = {path for kind, value in stages()["cpu"] if kind == "COPY" for path in value.split()[:-1]}
    packages = ["faceshard", *(path.name for path in (ROOT / "faceshard").iterdir() if path.is_symlink())]
    assert copied == {*packages, "pyproject.toml", "LICENSE", project["project"]["readme"]}
    assert copied == set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    for target, runtime in RUNTIMES.items():
        steps = stages()[target]
        extras = set(re.search(r"\[(.*)\]", dict(steps)["RUN"])[1].split(","))
        assert extras <= project["project"]["optional-dependencies"].keys()
        assert extras & {*RUNTIMES.values()} == {runtime}
        assert steps[-1] == ("USER", "1000")
    assert "token" not in str(stages()).lower()


def test_only_the_cuda_images_ask_nvidias_runtime_for_the_cards():
    for target in ("cuda", "cuda12"):
        assert variables(target)["NVIDIA_VISIBLE_DEVICES"] == "all"
        assert variables(target)["NVIDIA_DRIVER_CAPABILITIES"] == "compute,utility"
    assert "NVIDIA_VISIBLE_DEVICES" not in variables("cpu")


def test_the_container_that_ray_up_starts_can_read_its_token(tmp_path):
    """Ray makes the command, and the host's shell expands it."""
    cluster = yaml.safe_load((DOCKER / "cluster.yaml").read_text())
    home = variables("cuda").get("HOME", "/root")  # as DockerCommandRunner.run_init chooses
    mounts, options = {"~/.ray/auth_token": ""}, cluster["docker"]["run_options"]
    start = docker_start_cmds("ubuntu", "image", mounts, "name", options, "cluster", home, "echo")
    script = "\n".join([*cluster["initialization_commands"], start])
    said = subprocess.check_output(["bash", "-ec", script], env={"HOME": str(tmp_path)}, text=True)
    passwd = Path(re.search(r"--volume (\S+):/etc/passwd:ro", said)[1])
    _, _, user, group, _, their_home, _ = passwd.read_text().split(":")
    assert (int(user), int(group)) == (os.getuid(), os.getgid())
    assert f" --user {user}:{group} " in said
    assert f":{their_home}/.ray/auth_token " in said
    assert f"chmod 1777 {their_home}" in dict(stages()["base"])["RUN"]


def test_kuberay_gives_a_token_and_rays_autoscaler_understands_the_groups():
    spec = yaml.safe_load(nightly_config()["rayjob.yaml"])["spec"]["rayClusterSpec"]
    assert spec["authOptions"] == {"mode": "token"}
    assert spec["enableInTreeAutoscaling"] and spec["autoscalerOptions"] == {"version": "v2"}
    cluster = {"metadata": {"name": "faceshard", "namespace": "default"}, "spec": spec}
    groups = _derive_autoscaling_config_from_ray_cr(cluster)["available_node_types"].values()
    sizes = [(each["resources"]["CPU"], each["resources"].get("GPU"), each["max_workers"]) for each in groups]
    assert sizes == [(0, None, 0), (16, None, 20), (16, 1, 0)]
    for group in (spec["headGroupSpec"], *spec["workerGroupSpecs"]):
        (container,) = group["template"]["spec"]["containers"]
        has_gpu = "nvidia.com/gpu" in container["resources"]["limits"]
        # A CUDA image in a pod that asks for no GPU could take the cards of other pods.
        assert container["image"].rpartition(":")[2] == ("cuda" if has_gpu else "cpu")
        assert container["envFrom"] == [{"secretRef": {"name": "faceshard-aws"}}]


def test_the_cluster_file_fits_rays_schema():
    schema = json.loads(
        metadata.distribution("ray").locate_file("ray/autoscaler/ray-schema.json").read_text()
    )
    cluster = yaml.safe_load((DOCKER / "cluster.yaml").read_text())
    jsonschema.validate(cluster, schema)
    assert "ray stop" not in str(cluster)
    # Only the first autoscaler records a local cluster's head, without which no worker is started.
    assert "RAY_enable_autoscaler_v2=0 ray start --head" in cluster["head_start_ray_commands"][0]


def test_compose_and_kuberay_call_what_exists(tmp_path):
    services = yaml.safe_load((DOCKER / "compose.yaml").read_text())["services"].values()
    assert {service["build"]["target"] for service in services} == {"cpu", "${GPU_TARGET:-cuda}"}
    config = nightly_config()
    job = yaml.safe_load(config["rayjob.yaml"])["spec"]
    assert job["rayClusterSpec"]["rayVersion"].split(".")[:2] == metadata.version("ray").split(".")[:2]
    (tmp_path / "nightly.yaml").write_text(config["nightly.yaml"])
    assert load_recipe(str(tmp_path / "nightly.yaml")).out.startswith("s3://")
    usage = cli("build", "--help").out
    for words in (shlex.split(job["entrypoint"]), *(service["command"] for service in services)):
        assert words[:2] == ["faceshard", "build"]
        assert all(f"{word} " in usage for word in words if word.startswith("--"))
