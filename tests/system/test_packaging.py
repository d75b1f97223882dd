import os
import shutil
import subprocess
import sys
import venv

import pytest

from siteblind_training import export_repository
from siteblind_training.model_folder import STARTER
from tests.support.dicom import write_dicom
from tests.support.programs import ROOT, contacted, need_program, run
from tests.support.services import Gateway, Orthanc, Triton, storescu
from tests.support.slides import tissue


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def offline_install(wheel, tmp_path_factory):
    """Installs into a clean environment from a folder of wheels alone, as docs/production.md describes."""
    folder, pip = tmp_path_factory.mktemp("offline"), [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--wheel-dir", folder / "wheels", f"{wheel}[serve,gateway]"], check=True)
    venv.create(folder / "venv")
    isolated = ["--isolated", "--python", folder / "venv/bin/python", "install", "--no-index", "--no-compile"]

    def install(name):
        subprocess.run([*pip, *isolated, "--find-links", folder / "wheels", name], check=True)
        assert not list(folder.glob("venv/lib/*/site-packages/torch"))
        return folder / "venv/bin/siteblind"

    yield install
    shutil.rmtree(folder)


def test_the_client_alone_has_no_torch_and_scores_on_a_server(offline_install, triton, slide, tmp_path):
    score = [offline_install("siteblind"), "score", slide, "--out", "out"]
    refusal = subprocess.run(score, cwd=tmp_path, capture_output=True, text=True)
    assert (refusal.returncode, refusal.stderr.count("\n")) == (1, 1)
    assert "--server" in refusal.stderr
    subprocess.run([*score, "--server", triton.address], cwd=tmp_path, check=True)
    assert (tmp_path / "out/six.h5").exists()


def test_the_serve_extra_scores_from_an_empty_cache_and_names_the_extra_for_training(offline_install, slide, tmp_path):
    program, environment = offline_install("siteblind[serve]"), {**os.environ, "SITEBLIND_CACHE": str(tmp_path)}
    subprocess.run([program, "score", slide, "--out", "out"], cwd=tmp_path, env=environment, check=True)
    assert (tmp_path / "out/six.h5").exists()
    refusal = subprocess.run([program, "train", "a.csv", "--features", "a.npy", "--out", "m"], capture_output=True)
    assert b"pip install '.[train]'" in refusal.stderr


def test_the_slim_install_serves_a_pacs_and_contacts_nothing_but_loopback(offline_install, tmp_path):
    """What the slim image holds and runs, with an empty home and cache, and no compiler."""
    need_program("strace")
    program = offline_install("siteblind[serve,gateway]")
    export_repository(STARTER, tmp_path / "models")
    run("install-triton", tmp_path / "triton")
    clean = {"PATH": "/nowhere", "HOME": str(tmp_path / "home"), "SITEBLIND_TRITON": str(tmp_path / "triton")}
    with Orthanc(tmp_path) as orthanc:
        triton = Triton(tmp_path / "models", tmp_path, engine="openvino-fp32")
        links = ["--dicom-port", orthanc.gateway_port, "--send-to", orthanc.peer, "--server", triton.address]
        gateway, trace = Gateway(tmp_path, {}, *links), tmp_path / "trace"
        for service in (triton, gateway):
            # As a daemon, strace leaves the program our own child.
            watch = [
                shutil.which("strace"),
                "-D",
                "-f",
                "--seccomp-bpf",
                "-e",
                "trace=connect,sendto",
                "-A",
                "-o",
                trace,
            ]
            service.command[:1], service.options = [*watch, program], {"env": clean}
        with triton, gateway:
            storescu(orthanc.gateway_port, write_dicom(tmp_path, tissue(2, 1)))
            assert gateway.finished("1.2.3").outcome.tiles == 2
            health = [program.with_name("python"), "-m", "siteblind_deploy.health"]
            urls = [f"http://127.0.0.1:{gateway.port}/healthz", f"http://127.0.0.1:{triton.metrics_port}/metrics"]
            assert [subprocess.call([*health, url]) for url in urls] == [0, 0]
        assert subprocess.call([*health, *urls]) == 1
    assert contacted(trace) == {"127.0.0.1"}


def test_the_wheel_holds_all_that_a_local_score_needs(wheel, triton, slide, tmp_path):
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "-t", tmp_path / "site", wheel], check=True
    )
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    where = "import siteblind_training.model_folder as m; print(m.STARTER)"
    assert subprocess.check_output([sys.executable, "-c", where], env=environment, text=True).startswith(str(tmp_path))
    subprocess.run(
        [tmp_path / "site/bin/siteblind", "score", slide, "--out", "out"], cwd=tmp_path, env=environment, check=True
    )
    assert (tmp_path / "out/six.h5").exists()
