"""The offline half: it embeds cohorts, trains and audits the adaptor, and exports the model."""

import lazy_loader

from siteblind._util.privacy import switch_off_telemetry

switch_off_telemetry()

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
