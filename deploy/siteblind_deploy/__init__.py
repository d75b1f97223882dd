"""Starts Triton, and holds the engines that run inside it."""

from typing import TYPE_CHECKING

from siteblind.lazy import lazy_exports
from siteblind.telemetry import switch_off_telemetry

if TYPE_CHECKING:
    from siteblind_deploy.server import local_triton

switch_off_telemetry()

__all__ = ["local_triton"]
__getattr__ = lazy_exports(__name__, local_triton="server")
