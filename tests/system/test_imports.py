"""Importing the packages leaves the host program as it was, apart from switching telemetry off."""

import ast
import json
import re
import subprocess
import sys

import pytest

from siteblind.cli._terminal import with_flags
from tests.support.cohorts import feature_cohort, save_cohort
from tests.support.programs import ROOT, commands, options_of

HOST = """
import importlib, json, logging, os, pkgutil, sys, warnings
import prometheus_client

def import_all():
    for package in ("siteblind_deploy", "siteblind_training", "siteblind"):
        for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
            importlib.import_module(module.name)

def state():
    loggers = {name: logging.getLogger(name) for name in ["", *logging.root.manager.loggerDict]}
    return {
        "warnings": repr(warnings.filters),
        "loggers": [name for name, logger in loggers.items() if logger.level or logger.disabled or logger.handlers],
        "metrics": sorted({each.name for family in prometheus_client.REGISTRY.collect() for each in family.samples}),
        "environment": sorted(name for name in os.environ if "TELEMETRY" not in name),
    }

# The first round lets the dependencies do what they do. The second shows what is ours.
prometheus_client.Counter("host", "")
metrics = state()["metrics"]
import_all()
for name in [name for name in sys.modules if name.startswith("siteblind")]:
    del sys.modules[name]
warnings.resetwarnings()
for name in logging.root.manager.loggerDict:
    logger = logging.getLogger(name)
    logger.level, logger.disabled, logger.handlers = 0, False, []
before = state() | {"metrics": metrics}
import_all()
print(json.dumps([before, state(), os.environ["ORT_DISABLE_TELEMETRY"], sys.modules["openvino_telemetry"]]))
"""


def test_no_module_changes_the_hosts_metrics_warnings_or_logging():
    before, after, *telemetry = json.loads(subprocess.check_output([sys.executable, "-c", HOST]).splitlines()[-1])
    assert after == before
    assert "host_created" in after["metrics"]
    assert telemetry == ["1", None]


@pytest.mark.parametrize(
    ("command", "library"), [("train", "matplotlib"), ("train", "onnxscript"), ("evaluate", "cycler")]
)
def test_a_missing_library_is_named_before_the_work_begins(command, library, tmp_path):
    program = f"import sys; sys.modules['{library}'] = None; from siteblind.cli.app import main; main()"
    endless = [*save_cohort(tmp_path, *feature_cohort()), "--steps", "100000", "--out", tmp_path / "out"]
    ended = subprocess.run([sys.executable, "-c", program, command, *endless], capture_output=True, timeout=120)
    assert f"error: This needs {library}" in ended.stderr.decode()


def test_library_messages_name_no_flag_and_each_setting_that_they_name_is_an_option():
    options = {name for command in commands() for name in options_of(command)}
    for path in (path for folder in ("client", "training", "deploy") for path in (ROOT / folder).rglob("*.py")):
        raised = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Raise)]
        if path.parent.name != "cli":
            assert not re.findall(r"(?<!ray start) --[a-z]", " ".join(map(ast.unparse, raised))), path
            settings = " ".join(re.findall(r"`[a-z_]+=[^`]*`", path.read_text()))
            assert set(re.findall(r"--[a-z-]+", with_flags(settings))) <= options, path
