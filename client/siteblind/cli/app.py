"""The `siteblind` program."""

import signal
import sys
from collections.abc import Callable

from cyclopts import App, Parameter

from siteblind.cli import cohorts, hospital, jobs, offline, online, tuning
from siteblind.errors import SiteblindError

app = App(
    name="siteblind",
    help="Embeddings and disease scores for pathology slides, without the hospital in them.",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)
COMMANDS: tuple[Callable[..., None], ...] = (
    online.score,
    online.serve,
    hospital.gateway,
    cohorts.embed,
    offline.train,
    offline.evaluate,
    offline.export,
    tuning.calibrate,
    tuning.plan,
    cohorts.encoders,
    cohorts.tcga_cohort,
)
for order, command in enumerate(COMMANDS):
    app.command(sort_key=order)(command)
app.command(jobs.app)


def main() -> None:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # Unwind, so that clean-up runs.
    try:
        app()
    except SiteblindError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        sys.exit(f"error: {place}{error.strerror or error}; check the path, its permissions and the free space.")
    except ModuleNotFoundError as error:
        sys.exit(f"error: This needs {error.name}, which the client lacks; install siteblind with its `all` extra.")
