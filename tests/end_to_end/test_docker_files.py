"""What can be checked of `docker/` without an engine or a Kubernetes."""

import json
import re
import shlex
import tomllib
from importlib import metadata

import jsonschema
import yaml
from dockerfile_parse import DockerfileParser

from faceshard.schemas.load import load_recipe
from tests.helpers import ROOT, cli

DOCKER = ROOT / "docker"


def stages():
    found = {}
    with (DOCKER / "Dockerfile").open("rb") as file:
        for line in DockerfileParser(fileobj=file).structure:
            if line["instruction"] == "FROM":
                stage = found[line["value"].split()[-1]] = []
            elif line["instruction"] != "COMMENT":
                stage.append((line["instruction"], line["value"]))
    return found


def test_the_images_are_whole_unprivileged_and_hold_no_token():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    copied = {path for kind, value in stages()["base"] if kind == "COPY" for path in value.split()[:-1]}
    packages = ["faceshard", *(path.name for path in (ROOT / "faceshard").iterdir() if path.is_symlink())]
    assert copied == {*packages, "pyproject.toml", "LICENSE", project["project"]["readme"]}
    assert copied == set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    for target, runtime in (("cpu", "cpu"), ("cuda", "gpu")):
        steps = stages()[target]
        extras = set(re.search(r"\[(.*)\]", dict(steps)["RUN"])[1].split(","))
        assert extras <= project["project"]["optional-dependencies"].keys()
        assert extras & {"cpu", "gpu"} == {runtime}
        assert steps[-1] == ("USER", "1000")
    assert "token" not in str(stages()).lower()


def test_the_cluster_file_fits_rays_schema():
    schema = json.loads(
        metadata.distribution("ray").locate_file("ray/autoscaler/ray-schema.json").read_text()
    )
    cluster = yaml.safe_load((DOCKER / "cluster.yaml").read_text())
    jsonschema.validate(cluster, schema)
    assert "ray stop" not in str(cluster)


def test_compose_and_kuberay_call_what_exists(tmp_path):
    services = yaml.safe_load((DOCKER / "compose.yaml").read_text())["services"].values()
    assert {service["build"]["target"] for service in services} == stages().keys() - {"base"}
    config = next(yaml.safe_load_all((DOCKER / "kuberay-nightly.yaml").read_text()))["data"]
    job = yaml.safe_load(config["rayjob.yaml"])["spec"]
    assert job["rayClusterSpec"]["rayVersion"].split(".")[:2] == metadata.version("ray").split(".")[:2]
    (tmp_path / "nightly.yaml").write_text(config["nightly.yaml"])
    assert load_recipe(str(tmp_path / "nightly.yaml")).out.startswith("s3://")
    usage = cli("build", "--help").out
    for words in (shlex.split(job["entrypoint"]), *(service["command"] for service in services)):
        assert words[:2] == ["faceshard", "build"]
        assert all(f"{word} " in usage for word in words if word.startswith("--"))
