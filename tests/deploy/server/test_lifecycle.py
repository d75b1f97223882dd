"""Starting and stopping Triton."""

import os
import shutil
import signal
import subprocess
import urllib.request
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from tritonclient.grpc import InferenceServerClient

from siteblind import Scorer
from siteblind._util.cache import cached_folder
from tests.support.idle_model import idle_triton
from tests.support.programs import PROGRAM, contacted, free_port, need_program, run, wait_until
from tests.support.services import triton_under


@contextmanager
def started(*arguments):
    """The program, once it says that Triton is ready."""
    command = [PROGRAM, *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            assert any(line.startswith(("Ready", "Model")) for line in process.stderr)
            yield process
        finally:
            process.kill()


def is_loading_models(process):
    try:
        return process.name() == "tritonserver" and process.num_threads() > 2
    except psutil.NoSuchProcess:
        return False


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("kill_signal", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_killed_score_leaves_nothing_behind(triton, long_slide, tmp_path, kill_signal):
    with started("score", long_slide, "--out", tmp_path) as process:
        family = psutil.Process(process.pid).children(recursive=True)
        scratch = Path(triton_under(process).cmdline()[1].partition("=")[2]).parent
        os.killpg(process.pid, kill_signal)
        assert process.wait(60) != 0
        wait_until(lambda: not any(map(is_alive, family)))
        assert "Traceback" not in process.stderr.read()
    assert not scratch.exists()
    assert not list(tmp_path.glob("a.*"))


@pytest.mark.parametrize("kill_signal", [signal.SIGKILL, signal.SIGTERM])
def test_a_signal_during_start_up_leaves_nothing_behind(triton, slide, tmp_path, kill_signal):
    (scratch := tmp_path / "tmp").mkdir()
    command, environment = [PROGRAM, "score", slide, "--out", tmp_path / "out"], {**os.environ, "TMPDIR": str(scratch)}
    with subprocess.Popen(command, env=environment) as process:
        children = partial(psutil.Process(process.pid).children, recursive=True)
        wait_until(lambda: any(map(is_loading_models, children())), pause=0.01)
        family = children()
        process.send_signal(kill_signal)
    wait_until(lambda: not any(map(is_alive, family)))
    assert not list(scratch.iterdir())


def test_score_restarts_its_own_triton(triton, slide, tmp_path):
    with started("score", slide, "--out", tmp_path) as process:
        triton_under(process).kill()
        assert process.wait(100) == 0
        assert "starting it again" in process.stderr.read()


def test_a_full_dev_shm_is_done_without(idle, slide, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    with idle_triton(idle) as server, Scorer(server.address) as scorer:
        assert scorer.score(slide).record.tiles == 6
        assert not InferenceServerClient(server.address).get_system_shared_memory_status().regions


def test_a_truncated_cache_file_is_built_again(tmp_path, monkeypatch):
    monkeypatch.setenv("SITEBLIND_CACHE", str(tmp_path))
    get = partial(cached_folder, "kind", "key", lambda folder: (folder / "file").write_text("whole"))
    for name in ("file", ".sizes.json"):
        os.truncate(get() / name, 2)
        assert (get() / "file").read_text() == "whole"


def test_serve_listens_on_loopback_counts_tiles_and_stops(triton, slide, tmp_path):
    grpc, metrics = free_port(), free_port()
    with started("serve", "--grpc-port", grpc, "--metrics-port", metrics) as process:
        family = psutil.Process(process.pid).children(recursive=True)
        listening = [c.laddr for member in family for c in member.net_connections() if c.status == "LISTEN"]
        assert {(ip.removeprefix("::ffff:"), port) for ip, port in listening} == {
            ("127.0.0.1", grpc),
            ("127.0.0.1", metrics),
        }
        run("score", slide, "--server", f"127.0.0.1:{grpc}", "--out", tmp_path)
        page = urllib.request.urlopen(f"http://127.0.0.1:{metrics}/metrics").read().decode()
        assert 'nv_inference_count{model="siteblind",version="1"} 6' in page
        assert "--grpc-port" in run("serve", "--grpc-port", grpc, check=False).stderr
        process.terminate()
        process.wait(60)
        assert not any(map(is_alive, family))


def test_scoring_contacts_nothing_but_loopback(triton, slide, tmp_path):
    need_program("strace")
    trace = ["strace", "--follow-forks", "--seccomp-bpf", "-e", "trace=connect,sendto", "-o", tmp_path / "trace"]
    # OpenVINO keeps quiet by itself when it sees CI, which would hide a fault. Both runtimes leave an id in the home.
    (home := tmp_path / "home").mkdir()
    unset = ("CI", "ORT_DISABLE_TELEMETRY", "XDG_CACHE_HOME")
    environment = {**{key: value for key, value in os.environ.items() if key not in unset}, "HOME": str(home)}
    subprocess.run([*trace, PROGRAM, "score", slide, "--out", tmp_path / "out"], check=True, env=environment)
    assert contacted(tmp_path / "trace") == {"127.0.0.1"}
    assert not list(home.iterdir())
