"""What can be checked of the images, the compose file and the chart without a container engine."""

import json
import os
import re
import subprocess
import sys
import tomllib
from itertools import pairwise
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from siteblind.cli.app import app
from siteblind.gateway.config import checked_config
from tests.support.programs import ROOT, need_program

CHART = ROOT / "deploy/helm"
PLAIN = ["--set=tls.insecure=true,gateway.dicom.insecure=true,triton.autoscaling.enabled=false"]
OPEN = ["--set=networkPolicy.pacsCidrs={10.0.0.0/24},gateway.dicom.serviceType=LoadBalancer,serviceMonitor.labels.a=b"]


def output(*command, **options):
    need_program(command[0])
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def parsed(arguments):
    """The program's own parser judges a container's command."""
    return app.parse_args(arguments, exit_on_error=False, print_error=False)[0].__name__


def test_the_dockerfile_passes_hadolint_and_names_real_extras():
    text, project = (ROOT / "Dockerfile").read_text(), tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert output(Path(sys.executable).with_name("hadolint"), ROOT / "Dockerfile") == ""
    assert set(",".join(re.findall(r"'\.\[(.*?)\]'", text)).split(",")) <= project["optional-dependencies"].keys()
    assert {parsed(json.loads(command)) for command in re.findall(r"^CMD (.*)", text, re.MULTILINE)} == {"serve"}
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == project["version"]


def test_the_images_and_the_package_ask_for_the_python_that_the_project_names():
    version = (ROOT / ".python-version").read_text().strip()
    assert set(re.findall(r"FROM python:([\d.]+)", (ROOT / "Dockerfile").read_text())) == {version}
    assert tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["requires-python"] == f">={version}"


def test_no_image_installs_as_root_into_its_users_home():
    steps = re.findall(r"^(USER|RUN|FROM|ENV.* HOME=)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    before = [earlier for earlier, step in pairwise(steps) if step.startswith("ENV")]
    assert before == ["USER"] * steps.count("USER")


def test_the_compose_file_is_valid_and_publishes_on_loopback_only():
    environment = {**os.environ, "ORTHANC_PASSWORD": "a", "GRAFANA_PASSWORD": "b"}
    services = json.loads(
        output("docker-compose", "-f", ROOT / "deploy/compose.yaml", "config", "--format=json", env=environment)
    )["services"]
    assert [parsed(services[name]["command"]) for name in ("export", "triton", "gateway")] == [
        "export",
        "serve",
        "gateway",
    ]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}
    mounts = [mount for service in services.values() for mount in service["volumes"] if mount["type"] == "bind"]
    assert all(Path(mount["source"]).exists() for mount in mounts)
    config = checked_config(tomllib.loads((ROOT / "deploy/compose/gateway.toml").read_text()), None)
    assert config.pacs["orthanc"].password_env in services["gateway"]["environment"]


def test_the_gpu_overlay_gives_triton_a_gpu():
    files = ["-f", ROOT / "deploy/compose.yaml", "-f", ROOT / "deploy/compose.gpu.yaml"]
    environment = {**os.environ, "ORTHANC_PASSWORD": "a", "GRAFANA_PASSWORD": "b"}
    triton = json.loads(output("docker-compose", *files, "config", "--format=json", env=environment))["services"][
        "triton"
    ]
    assert triton["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
    assert f" AS {triton['build']['target']}\n" in (ROOT / "Dockerfile").read_text()


@pytest.mark.parametrize("options", [[], PLAIN, OPEN])
def test_the_chart_lints_fits_the_kubernetes_schemas_and_configures_the_program(options):
    output("helm", "lint", "--strict", CHART, *options)
    pacs = "--set=gateway.config.pacs.main.dicom=PACS@pacs:104"
    objects = list(filter(None, yaml.safe_load_all(output("helm", "template", "lab", CHART, pacs, *options))))
    for each in objects:
        if each["kind"] not in ("ScaledObject", "ServiceMonitor"):  # Their schemas come with their operators.
            kubernetes_validate.validate(each, "1.30", strict=True)
    by_kind = {each["kind"]: each for each in objects}
    triton, gateway = (
        by_kind[kind]["spec"]["template"]["spec"]["containers"][0] for kind in ("Deployment", "StatefulSet")
    )
    assert (parsed(triton["args"]), parsed(gateway["args"])) == ("serve", "gateway")
    config = checked_config(tomllib.loads(by_kind["ConfigMap"]["data"]["gateway.toml"]), None)
    assert config.models["default"].servers == ["lab-triton:8001"]
    folders = {tls.cert.parent for tls in (config.dicom.tls, config.models["default"].tls) if tls}
    assert len(folders) == (0 if options is PLAIN else 2)
    assert folders <= {Path(mount["mountPath"]) for mount in gateway["volumeMounts"]}
    assert ("ScaledObject" in by_kind) == ("replicas" not in by_kind["Deployment"]["spec"])
