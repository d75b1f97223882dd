"""`siteblind encoders`."""

from rich.console import Console
from rich.table import Table


def encoders() -> None:
    """List the encoders."""
    from siteblind_training.encoders.catalogue import SPECS

    table = Table("Name", "Width", "Tile", "Licence", "Access", "Weights", box=None)
    for spec in SPECS:
        tile, access = f"{spec.tile_px} px at {spec.mpp}", "gated" if spec.gated else "open"
        table.add_row(spec.name, str(spec.width), tile, spec.licence, access, spec.repository)
    Console(width=120).print(table)
