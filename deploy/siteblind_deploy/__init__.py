"""The serving half: it starts Triton, and holds the engines that run inside it."""

import lazy_loader

from siteblind._util.privacy import switch_off_telemetry

switch_off_telemetry()

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
