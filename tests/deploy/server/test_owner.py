"""What a dead server means to the program that started it."""

import shutil

import psutil
import pytest

from siteblind import Scorer
from siteblind.errors import ServerStoppedError
from siteblind.scoring.local_runner import open_local_runner
from siteblind.scoring.runner import RunnerSettings
from tests.support.dicom import write_dicom
from tests.support.idle_model import idle_repository, idle_triton
from tests.support.programs import run, wait_until
from tests.support.services import Gateway, Orthanc, storescu, triton_under
from tests.support.slides import tissue


def test_a_dead_server_comes_back_at_its_address_each_time(idle, slide):
    with idle_triton(idle) as triton, Scorer(triton.address) as scorer:
        for _ in range(2):
            triton_under(dead := triton.process).kill()
            wait_until(lambda dead=dead: triton.process is not dead)
            assert scorer.score(slide).record.tiles == 6
    assert not triton.stopped.done()
    assert not psutil.pid_exists(triton.process.pid)


def test_a_run_ends_with_the_owners_error_and_does_not_wait_for_a_server_that_cannot_return(slide, tmp_path):
    class Starter:
        def start(self, engine, samples):
            return idle_triton(idle_repository(tmp_path))

    before = set(psutil.Process().children())
    with open_local_runner(RunnerSettings(Starter(), wait_s=3600)) as runner:
        scorer = Scorer(runner)
        shutil.rmtree(tmp_path / "backbone")
        (supervisor,) = (each for each in set(psutil.Process().children()) - before if each.children())
        triton_under(supervisor).kill()
        with pytest.raises(ServerStoppedError, match=r"could not be started again.*not a model repository"):
            scorer.score(slide)


def test_the_gateway_outlives_its_triton_and_ends_only_if_that_cannot_return(triton, tmp_path):
    home = tmp_path / "triton"
    with Orthanc(tmp_path) as orthanc:
        links = ["--dicom-port", orthanc.gateway_port, "--send-to", orthanc.peer]
        run("install-triton", home)
        with Gateway(tmp_path, {}, *links, SITEBLIND_TRITON=str(home)) as gateway:
            triton_under(gateway.process).kill()
            storescu(orthanc.gateway_port, write_dicom(tmp_path, tissue(2, 1)))
            assert gateway.finished("1.2.3").outcome.tiles == 2
            shutil.rmtree(home / "lib")
            triton_under(gateway.process).kill()
            assert gateway.process.wait(60) == 1
    assert "error: Triton died, and could not be started again" in gateway.log.read_text()
