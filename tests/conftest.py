import os

import numpy as np
import pytest
import trustme
from hypothesis import settings

from siteblind_deploy import local_triton
from siteblind_training import cached_repository
from siteblind_training.encoders.store import limit_hub_wait
from tests.support.idle_model import idle_repository, idle_triton
from tests.support.programs import ROOT, need
from tests.support.slides import tissue, write_svs

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")
limit_hub_wait()  # Some tests have timm download.


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    """A cache of the run's own, unless the developer names one to save time."""
    own = tmp_path_factory.getbasetemp()
    of_all_workers = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    os.environ.setdefault("SITEBLIND_CACHE", str(of_all_workers / "cache"))


@pytest.fixture(scope="session")
def starter_repository(cache):
    return cached_repository()


@pytest.fixture(scope="session")
def triton(starter_repository):
    """Real Triton, serving the starter model on the tuned engine."""
    with local_triton(starter_repository) as server:
        yield server


@pytest.fixture(scope="session")
def idle(cache, tmp_path_factory):
    return idle_repository(tmp_path_factory.mktemp("idle"))


@pytest.fixture(scope="session")
def idle_server(idle):
    with idle_triton(idle) as server:
        yield server


@pytest.fixture(scope="session")
def long_slide(tmp_path_factory):
    """400 tiles, no two neighbours alike."""
    return write_svs(tmp_path_factory.mktemp("long") / "a.svs", np.tile(tissue(5, 4), (5, 4, 1)), compression="jpeg")


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """A hospital's authority with a server and a client of its own, and a stranger's."""
    folder = tmp_path_factory.mktemp("tls")
    for prefix in ("", "foreign-"):
        authority = trustme.CA()
        authority.cert_pem.write_to_path(folder / f"{prefix}ca.pem")
        for name, host in (("server", "localhost"), ("client", "client.example")):
            issued = authority.issue_cert(host)
            issued.cert_chain_pems[0].write_to_path(folder / f"{prefix}{name}.pem")
            issued.private_key_pem.write_to_path(folder / f"{prefix}{name}.key")
    return folder


@pytest.fixture(scope="session")
def real_slide():
    path = ROOT / ".demo" / "CMU-1-Small-Region.svs"
    need(path.exists(), "the demo slide, which `make test` fetches")
    return path


@pytest.fixture(scope="session")
def slide(tmp_path_factory):
    """Six tiles of the starter model."""
    return write_svs(tmp_path_factory.mktemp("slides") / "six.svs", tissue(3, 2))
