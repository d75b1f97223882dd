"""`siteblind locate`."""

import sys
from pathlib import Path


def locate(slides: list[Path], /, *, results: Path) -> None:
    """Print, as CSV, which result belongs to which slide file.

    Args:
        slides: Slide files, or folders to search.
        results: Folder that `score` wrote.
    """
    from siteblind._util.tables import print_csv
    from siteblind.scoring.locate import locate_results

    print_csv(sys.stdout, ["slide", "path"], [(name, str(path)) for name, path in locate_results(results, slides)])
