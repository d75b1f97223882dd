"""`--ray`, on a real cluster of two nodes on loopback."""

import os
import secrets
import subprocess
import sys

import h5py
import numpy as np
import pytest

from siteblind import ResultFolder
from tests.support.programs import run
from tests.support.slides import tissue, write_svs

CLUSTER = """
import sys
from ray.cluster_utils import Cluster
cluster = Cluster()
for _ in range(2):
    cluster.add_node(num_cpus=1, include_dashboard=False, object_store_memory=10**8, node_ip_address="127.0.0.1")
print(cluster.address, flush=True)
sys.stdin.read()
cluster.shutdown()
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, starter_repository):
    """Yields the option that names it, and the environment in which to use it."""
    home = tmp_path_factory.mktemp("home")
    # Without this file, Ray's head asks the cloud providers' metadata addresses where it is, even with reporting off.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    environment = {**os.environ, "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    environment |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": home}
    with subprocess.Popen([sys.executable, "-c", CLUSTER], env={**environment, "HOME": str(home)}, **options) as head:
        yield ["--ray", head.stdout.readline().strip()], environment


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cohort")
    for seed in range(5):
        write_svs(folder / f"{seed}.svs", tissue(2, 2, seed=seed))
    (folder / "5.svs").write_bytes(b"not a slide")
    (folder / "cohort.csv").write_text("path,site,label\n" + "".join(f"{seed}.svs,a,b\n" for seed in range(6)))
    return folder


def test_score_with_a_triton_on_each_node_gives_the_results_of_one_machine(cluster, cohort, triton, tmp_path):
    option, environment = cluster
    run("score", cohort, "--out", tmp_path / "one", "--server", triton.address, check=False)
    run("score", ".", "--out", tmp_path / "ray", *option, check=False, env=environment, cwd=cohort)
    one, spread = (ResultFolder(tmp_path / name).records() for name in ("one", "ray"))
    assert [record.status for record in spread] == ["scored"] * 5 + ["failed"]
    assert spread[-1].error == one[-1].error
    for seed in range(5):
        with h5py.File(tmp_path / f"one/{seed}.h5") as expected, h5py.File(tmp_path / f"ray/{seed}.h5") as found:
            np.testing.assert_allclose(found["features"], expected["features"], atol=1e-5)


def test_embed_on_a_shared_server_gives_the_features_of_one_machine(cluster, cohort, idle_server, tmp_path):
    option, environment = cluster
    embed = ["embed", "cohort.csv", "--server", idle_server.address, "--tile-mpp", 0.7778, "--tile-px", 256, "--out"]
    run(*embed, tmp_path / "one", check=False, cwd=cohort)
    run(*embed, tmp_path / "ray", *option, check=False, env=environment, cwd=cohort)
    one, spread = (np.load(tmp_path / name / "features.npy") for name in ("one", "ray"))
    assert len(spread) == 20
    assert np.array_equal(spread, one)


LOSING_A_NODE = """
import sys, ray
from siteblind import Scorer
from siteblind.scoring.open_runner import open_runner
from siteblind.scoring.runner import RunnerSettings

def progress(done, total):
    steps.append((done, total))
    if len(steps) == 2:
        ray.kill(min(runner._places, key=runner._places.get))

steps = []
with open_runner(RunnerSettings([sys.argv[2]], ray=sys.argv[1])) as runner:
    record = Scorer(runner).score(sys.argv[3], progress=progress).record
    found = runner.slides_at_once, len(runner._places), record.tiles, steps.count((0, 1600)), *steps[-1]
print(*found)
"""


def test_progress_arrives_and_the_slide_of_a_lost_node_starts_over_on_another(cluster, idle_server, tmp_path):
    (_, address), environment = cluster
    slide = write_svs(tmp_path / "a.svs", np.tile(tissue(5, 4), (10, 8, 1)), compression="jpeg")
    command = [sys.executable, "-c", LOSING_A_NODE, address, idle_server.address, slide]
    found = subprocess.check_output(command, env=environment, text=True).split()[-6:]
    assert list(map(int, found)) == [4, 1, 1600, 2, 1600, 1600]
