import os

import pytest
from hypothesis import settings

from siteblind_deploy import local_triton
from siteblind_training import cached_repository
from tests.support import ROOT, need, tissue, write_svs

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    """A cache of the run's own, unless the developer names one to save time."""
    os.environ.setdefault("SITEBLIND_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def starter_repository(cache):
    return cached_repository()


@pytest.fixture(scope="session")
def triton(starter_repository):
    """Real Triton, serving the starter model on the tuned engine."""
    with local_triton(starter_repository) as server:
        yield server


@pytest.fixture(scope="session")
def real_slide():
    path = ROOT / ".demo" / "CMU-1-Small-Region.svs"
    need(path.exists(), "the demo slide, which `make test` fetches")
    return path


@pytest.fixture(scope="session")
def slide(tmp_path_factory):
    """Six tiles of the starter model."""
    return write_svs(tmp_path_factory.mktemp("slides") / "six.svs", tissue(3, 2))
