import ast
import os
import subprocess
import sys
import venv

import pytest

from tests.support import ROOT

MAY_IMPORT = {"client": set(), "training": {"siteblind_training"}, "deploy": {"siteblind_deploy", "siteblind_training"}}


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports_point_one_way(folder):
    for path in (ROOT / folder).rglob("*.py"):
        modules = [node.module for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
        ours = {module.partition(".")[0] for module in modules if module.startswith("siteblind_")}
        assert path.parent.name == "cli" or ours <= MAY_IMPORT[folder], path


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


def test_the_client_alone_has_no_torch_and_scores_on_a_server(wheel, triton, slide, tmp_path):
    venv.create(tmp_path / "venv")
    python, program = (tmp_path / "venv/bin" / name for name in ("python", "siteblind"))
    subprocess.run(
        [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-compile", wheel], check=True
    )
    assert not list(tmp_path.glob("venv/lib/*/site-packages/torch"))
    score = [program, "score", slide, "--out", "out"]
    refusal = subprocess.run(score, cwd=tmp_path, capture_output=True, text=True)
    assert (refusal.returncode, refusal.stderr.count("\n")) == (1, 1)
    assert "--server" in refusal.stderr
    subprocess.run([*score, "--server", triton.address], cwd=tmp_path, check=True)
    assert (tmp_path / "out/six.h5").exists()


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
