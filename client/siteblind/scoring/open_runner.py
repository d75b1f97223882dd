"""Opens the form of `Runner` that the settings ask for."""

from contextlib import AbstractContextManager, closing

from siteblind.scoring.local_runner import open_local_runner
from siteblind.scoring.runner import Runner, RunnerSettings


def open_runner(settings: RunnerSettings) -> AbstractContextManager[Runner]:
    if not settings.ray:
        return open_local_runner(settings)
    from siteblind.scoring.ray_runner import RayRunner  # Ray is an optional extra.

    return closing(RayRunner(settings))
