"""Each command that writes, against the user's files, a second run and a kill: no other's byte ever changes."""

import os
import random
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import h5py
import numpy as np
import pytest

from siteblind.cli.app import app
from siteblind.errors import OutputError, ServerError
from siteblind_training import SiteBlind, debias, open_features, train
from siteblind_training.audit import evaluate
from tests.released.test_releases import FORMAT_2, stored_state
from tests.support.cohorts import feature_cohort, save_cohort
from tests.support.slides import STARTER_MPP, tissue, write_svs
from tests.support.tcga import write_downloads

EAST = [FORMAT_2 / "east-features/cohort.csv", "--features", FORMAT_2 / "east-features"]
TILING = ["--tile-mpp", STARTER_MPP]
COMMANDS = {
    "train": lambda given, out: ["train", *given["cohort"], "--steps", 1, "--out", out],
    "evaluate": lambda given, out: ["evaluate", *given["cohort"], "--steps", 1, "--out", out],
    "adapt": lambda given, out: ["adapt", *given["east"], "--model", FORMAT_2 / "trained", "--out", out],
    "validate": lambda given, out: ["validate", *EAST, "--model", FORMAT_2 / "trained", "--out", out],
    "debias a matrix": lambda given, out: ["debias", *EAST, "--model", FORMAT_2 / "model", "--out", out / "z.npy"],
    "debias a folder": lambda given, out: ["debias", *given["files"], "--model", FORMAT_2 / "model", "--out", out],
    "export": lambda given, out: ["export", FORMAT_2 / "model", "--weights", FORMAT_2 / "encoder", "--out", out],
    "embed": lambda given, out: ["embed", *given["slides"], *TILING, "--out", out],
    "score": lambda given, out: ["score", *given["slides"], "--out", out],
    "tcga-cohort": lambda given, out: ["tcga-cohort", *given["downloads"], "--out", out],
    "jobs audit": lambda given, out: ["jobs", "audit", "--state", given["state"], "--out", out / "audit.csv"],
    "install-triton": lambda given, out: ["install-triton", out],
}


@pytest.fixture(scope="module")
def given(idle_server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("given")
    for name in ("files", "east"):
        (folder / name).mkdir()
    for name in "abc":
        with h5py.File(folder / f"files/{name}.h5", "w") as file:
            file["features"] = np.ones((3, 12), "f4")
    (folder / "files.csv").write_text("slide\na\nb\nc\n")
    (folder / "slides.csv").write_text(f"path\n{write_svs(folder / 'a.svs', tissue(1, 1)).name}\n")
    cohort, features = feature_cohort(sites=3, classes=1, patients=16, tiles=1)
    with open_features(*EAST[::2]) as east:
        joining = save_cohort(folder / "east", east.cohort[["slide", "patient", "site"]], east.values)
    return {
        "cohort": save_cohort(folder, cohort.drop(columns="label"), features),
        "east": joining,
        "files": [folder / "files.csv", "--features", folder / "files"],
        "slides": [folder / "slides.csv", "--server", idle_server.address],
        "downloads": write_downloads(folder),
        "state": stored_state(FORMAT_2, folder),
    }


@pytest.fixture(autouse=True)
def fitted_once(monkeypatch):
    """Only the writing is repeated."""
    for module in (train, evaluate):
        results = []

        def run_once(jobs, progress, results=results):
            results[:] = results or [job() for job in jobs]
            return results

        monkeypatch.setattr(module, "run_all", run_once)


def siteblind(*words):
    app([str(word) for word in words], exit_on_error=False)


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def states_on_the_way(command, out, monkeypatch, draws):
    """Run the command, and return copies of its folder as a kill before some of its changes would leave it."""
    copies, is_copying = [], []

    def watched(function, *arguments, **options):
        if not is_copying and str(out) in str(arguments) and draws.random() < 0.7 ** len(copies) / 2:
            is_copying.append(True)
            copies.append(shutil.copytree(out, out.with_name(f"{out.name}-{draws.random()}"), copy_function=copy))
            is_copying.clear()
        return function(*arguments, **options)

    def copy(source, target):
        return (os.link if os.path.getsize(source) > 10**6 else shutil.copy2)(source, target)  # noqa: PTH202

    with monkeypatch.context() as patches:
        for name in ("replace", "rename", "unlink"):
            patches.setattr(os, name, partial(watched, getattr(os, name)))
        command(out)
    return copies


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_changes_no_byte_that_it_did_not_write(name, given, tmp_path, monkeypatch):
    def command(out):
        siteblind(*COMMANDS[name](given, out))

    draws, own = random.Random(name), {"notes.txt": b"mine", ".hidden": b"mine"}
    (out := tmp_path / "out").mkdir()
    for file, content in own.items():
        (out / file).write_bytes(content)
    killed = states_on_the_way(command, out, monkeypatch, draws)
    written = files_in(out).keys()
    killed += states_on_the_way(command, out, monkeypatch, draws)
    assert killed
    for state in [out, *draws.sample(killed, min(3, len(killed)))]:
        command(state)
        assert files_in(state).keys() == written
        assert files_in(state).items() >= own.items()

    visible = sorted(file for file in written - own.keys() if not file.startswith((".", "parts/")) and "/." not in file)
    for number, file in enumerate(draws.sample(visible, min(2, len(visible)))):
        # A result's record vouches for its tiles and pictures, so other bytes there count as damage.
        for folder in [tmp_path / f"fresh-{number}", *[out] * (name != "score" or file.endswith((".csv", ".html")))]:
            (path := folder / file).parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            path.write_bytes(b"the user's own")
            before = files_in(folder)
            try:
                command(folder)
                assert path.read_bytes() == b"the user's own"
            except OutputError:
                assert files_in(folder) == before
    shutil.rmtree(tmp_path)


def test_an_input_is_never_replaced_though_the_command_wrote_it(given, tmp_path):
    siteblind(*COMMANDS["embed"](given, tmp_path))
    with pytest.raises(OutputError, match="would replace an input"):
        siteblind("embed", tmp_path / "cohort.csv", *given["slides"][1:], *TILING, "--out", tmp_path)


def test_a_model_is_replaced_whole_and_never_loses_a_hospital(given, tmp_path):
    out = shutil.copytree(FORMAT_2 / "trained", tmp_path / "trained")
    siteblind(*COMMANDS["train"](given, out))
    assert not (out / "out_of_fold.csv").exists()  # The new model has no labels.
    joined = shutil.copytree(FORMAT_2 / "model", tmp_path / "joined")
    with open_features(*EAST[::2]) as east:
        other = SiteBlind.load(FORMAT_2 / "trained").adapt(east.values, site="west", patient=east.cohort.patient)
    for replace in (partial(other.save, joined), partial(siteblind, *COMMANDS["train"](given, joined))):
        with pytest.raises(OutputError, match="would be lost"):
            replace()
    assert files_in(joined) == files_in(FORMAT_2 / "model")


def test_two_runs_into_one_matrix_take_turns(tmp_path, monkeypatch):
    monkeypatch.setattr(debias, "CHUNK_ROWS", 1)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: debias.debias_features(*EAST[::2], FORMAT_2 / "model", tmp_path / "z.npy"), range(4)))
    np.testing.assert_allclose(np.load(tmp_path / "z.npy"), np.load(FORMAT_2 / "east-embeddings.npy"), atol=1e-4)


def test_validate_refuses_a_server_with_another_model_before_it_writes(given, tmp_path):
    (tmp_path / "a.csv").write_text(f"path,label\n{given['slides'][0].with_name('a.svs')},a\n")
    with pytest.raises(ServerError, match="another model"):
        siteblind(
            "validate", tmp_path / "a.csv", *given["slides"][1:], "--model", FORMAT_2 / "model", "--out", tmp_path / "v"
        )
    assert not (tmp_path / "v").exists()


def test_the_copy_that_a_killed_run_left_in_the_cache_is_cleared(given, tmp_path, monkeypatch):
    monkeypatch.setenv("SITEBLIND_CACHE", str(tmp_path))
    code = (
        "import os, sys, siteblind_training as s\nwith s.open_features(*sys.argv[1:], False): os.kill(os.getpid(), 9)"
    )
    assert subprocess.call([sys.executable, "-c", code, *given["files"][::2]]) == -signal.SIGKILL
    assert files_in(tmp_path)
    with open_features(*given["files"][::2], for_training=False):
        pass
    assert not files_in(tmp_path)
