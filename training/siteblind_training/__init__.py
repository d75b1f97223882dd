"""The offline half: cohorts, encoders, the adaptor and its export."""

from typing import TYPE_CHECKING

from siteblind.lazy import lazy_exports
from siteblind.telemetry import switch_off_telemetry

if TYPE_CHECKING:
    from siteblind_training.export.repository import cached_repository, export_repository

switch_off_telemetry()

__all__ = ["cached_repository", "export_repository"]
__getattr__ = lazy_exports(__name__, cached_repository="export.repository", export_repository="export.repository")
