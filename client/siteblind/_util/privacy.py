"""Keeps dependencies from reporting usage, and from printing what a patient's files contain."""

import logging
import os
import sys
import warnings


def switch_off_telemetry() -> None:
    """Call this before the libraries are imported, because each of them reads its switch only once."""
    os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    # OpenVINO reports its own import unless this package is missing, and its opt-out is a file in the user's home.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]


def silence_libraries() -> None:
    """Mute the libraries that quote paths, headers or a PACS's answers. Only a program's entry point calls this."""
    warnings.filterwarnings("ignore", module=r"(pydicom|wsidicom|PIL)\.")
    for library in ("dbos", "dicomweb_client", "urllib3", "wsidicom", "tifffile"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
        logging.getLogger(library).disabled = True
