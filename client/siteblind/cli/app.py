"""The `siteblind` program."""

import os
import signal
import sys
from importlib import import_module

from cyclopts import App, Parameter

from siteblind._util.privacy import silence_libraries
from siteblind.cli import jobs
from siteblind.cli._terminal import show_log, with_flags
from siteblind.errors import SiteblindError

app = App(
    name="siteblind",
    help="Embeddings and disease scores for pathology slides, without the hospital in them.",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)
COMMANDS = (
    "score locate serve gateway embed train adapt debias validate evaluate export calibrate plan install_triton "
    "encoders tcga_cohort"
)
for order, name in enumerate(COMMANDS.split()):
    app.command(sort_key=order)(getattr(import_module(f"siteblind.cli.{name}"), name))
app.command(jobs.app)

EXTRAS = {
    "serve": "huggingface_hub openvino pip safetensors",
    "features": "anndata cycler matplotlib onnx onnxruntime pandas scipy sklearn",
    "train": "joblib onnx_ir onnxscript timm tokenizers torch transformers",
    "gateway": "authlib dbos highdicom pynetdicom sqlalchemy",
    "ray": "ray",
}


def main() -> None:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # Unwind, so that clean-up runs.
    os.environ["PROMETHEUS_DISABLE_CREATED_SERIES"] = "True"
    silence_libraries()
    show_log()
    try:
        app()
    except SiteblindError as error:
        sys.exit(f"error: {with_flags(str(error))}")
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        sys.exit(f"error: {place}{error.strerror or error}; check the path, its permissions and the free space.")
    except ModuleNotFoundError as error:
        package = str(error.name).partition(".")[0]
        extra = next((extra for extra, packages in EXTRAS.items() if package in packages.split()), "all")
        extra = "train" if sys.argv[1:2] in (["train"], ["evaluate"]) else extra  # It includes `features`.
        sys.exit(
            f"error: This needs {package}; in siteblind's folder, run: {sys.executable} -m pip install '.[{extra}]'"
        )
