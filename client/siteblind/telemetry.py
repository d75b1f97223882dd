"""Keeps dependencies from reporting usage. Each of these reads its switch once, when it is imported."""

import os
import sys


def switch_off_telemetry() -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    # OpenVINO reports its own import unless this package is missing, and its opt-out is a file in the user's home.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
