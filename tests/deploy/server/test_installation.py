"""Fetching Triton, compiling the backend, and what is said where either cannot be done."""

import os
import platform
import sys
import sysconfig
import zipfile

import pytest

from siteblind import Scorer, ServerError, SiteblindError
from siteblind_deploy.server import installation
from siteblind_deploy.server.launch import client_memory_options
from tests.support.idle_model import idle_triton
from tests.support.programs import run


@pytest.fixture
def bare(tmp_path, monkeypatch):
    """Call this to have a machine with an empty cache and no package index but its own empty folder."""

    def become_bare():
        (wheels := tmp_path / "wheels").mkdir()
        settings = {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": wheels}
        for name, value in {**settings, "SITEBLIND_CACHE": tmp_path / "cache"}.items():
            monkeypatch.setenv(name, str(value))
        return wheels

    return become_bare


def remove_compiler(monkeypatch):
    monkeypatch.setenv("PATH", os.devnull)
    monkeypatch.delenv("CC", raising=False)


def test_a_copy_of_an_installed_folder_serves_without_internet_or_a_compiler(idle, slide, bare, tmp_path, monkeypatch):
    run("install-triton", tmp_path / "triton")
    monkeypatch.setenv("SITEBLIND_TRITON", str((tmp_path / "triton").rename(tmp_path / "a copy: é")))
    bare()
    remove_compiler(monkeypatch)
    with idle_triton(idle) as triton, Scorer(triton.address) as scorer:
        assert scorer.score(slide).record.tiles == 6
    assert not (tmp_path / "cache/triton").exists()


def test_a_folder_that_has_a_triton_keeps_it_and_gains_the_backend(bare, tmp_path):
    bare()
    (binary := tmp_path / "nvidia/bin/tritonserver").parent.mkdir(parents=True)
    binary.write_text("NVIDIA's own")
    installation.install_triton(tmp_path / "nvidia")
    assert binary.read_text() == "NVIDIA's own"
    assert len(list(tmp_path.glob(f"nvidia/*/{installation.BACKEND_LIBRARY}"))) == 1


def test_without_internet_the_offline_step_is_named(bare):
    bare()
    with pytest.raises(SiteblindError, match=r"Cannot download nvidia-pytriton.*siteblind install-triton"):
        installation.installed_triton()


def test_a_download_with_another_hash_is_refused_and_nothing_of_it_is_kept(bare, tmp_path):
    with zipfile.ZipFile(bare() / "nvidia_pytriton-0.7.0-py3-none-any.whl", "w") as wheel:
        about = "nvidia_pytriton-0.7.0.dist-info"
        wheel.writestr(f"{about}/METADATA", "Metadata-Version: 2.1\nName: nvidia-pytriton\nVersion: 0.7.0\n")
        wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("pytriton/tritonserver/bin/tritonserver", "another program")
    with pytest.raises(SiteblindError, match="wrong hash"):
        installation.installed_triton()
    assert not list(tmp_path.glob("cache/**/tritonserver"))


def test_each_missing_prerequisite_is_named_before_anything_is_fetched(bare, tmp_path, monkeypatch):
    def refusal():
        with pytest.raises(ServerError) as raised:
            installation.installed_triton()
        return str(raised.value)

    bare()
    remove_compiler(monkeypatch)
    assert "needs a C compiler" in refusal()
    monkeypatch.setattr(sys, "base_prefix", str(tmp_path))
    monkeypatch.setitem(sysconfig.get_config_vars(), "LIBDIR", str(tmp_path))
    assert "Python's shared library" in refusal()
    monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", "2.28"))
    assert "glibc 2.35" in refusal()
    monkeypatch.setenv("SITEBLIND_TRITON", str(tmp_path))
    assert "has no bin/tritonserver" in refusal()


@pytest.mark.parametrize(
    ("usage", "options"), [("--allow-client-shm <boolean>", ["--allow-client-shm=true"]), ("", [])]
)
def test_shared_memory_is_allowed_where_triton_has_that_flag(usage, options, tmp_path):
    (binary := tmp_path / "tritonserver").write_text(f"#!/bin/sh\necho '{usage}' >&2")
    binary.chmod(0o755)
    assert client_memory_options(binary) == options
