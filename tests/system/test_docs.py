"""Every command line, option, Python name and link that the manual shows exists."""

import re
import shlex
import shutil
from importlib import import_module

import numpy as np
import pytest

from siteblind import Scorer, metrics
from siteblind.cli.app import app
from siteblind.model.pooling import TileScores, score_slide
from siteblind_deploy.engines.synthetic_tiles import synthetic_tiles
from tests.support.programs import ROOT, commands, options_of

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TEXT = "\n".join(page.read_text() for page in PAGES)
PROSE = re.sub(r"```.*?```", "", TEXT, flags=re.DOTALL)
SPANS = [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", PROSE)]
OF_OTHER_PROGRAMS = {"--model-config-name", "--allow-client-shm"}


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", TEXT, re.DOTALL)


LINES = [
    line for block in blocks("sh") for line in block.replace("\\\n", " ").splitlines() if line.startswith("siteblind ")
]


@pytest.mark.parametrize("line", LINES)
def test_a_command_line_parses(line):
    words = shlex.split(line, comments=True)[1:]
    command, *_ = app.parse_args(words, exit_on_error=False, print_error=False)
    assert command.__name__ == words[1 if "backfill" in words else 0].replace("-", "_")


def test_commands_and_options_in_the_prose_exist():
    everywhere = {name for command in commands() for name in options_of(command)} | {"--help"}
    for span in SPANS:
        words, flags = span.removeprefix("siteblind ").split(), set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", span))
        command = max((each for each in commands() if words[: len(each)] == each), key=len, default=None)
        assert command or not span.startswith("siteblind "), span
        if command or span.startswith("--"):
            assert flags - OF_OTHER_PROGRAMS <= (options_of(command) if command else everywhere), span


def test_the_python_examples_run(triton, slide, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copy(slide, "slide.svs")
    np.save("tiles.npy", synthetic_tiles(224, 30, 0))
    for example in blocks("python"):
        exec(example.replace("127.0.0.1:8001", triton.address), {})
    scores, status, by_the_manual = capsys.readouterr().out.splitlines()
    with Scorer(triton.address) as scorer:
        tiles = scorer.score_tiles(np.load("tiles.npy"))
    expected = score_slide(scorer.card, TileScores(tiles.probabilities), tiles.distances).probabilities["cancer"]
    assert float(by_the_manual) == pytest.approx(expected, rel=1e-3)
    assert (scores.startswith("{'cancer': "), scores.endswith("(6, 48)"), status) == (True, True, "scored")
    assert (tmp_path / "results/slide.h5").exists()


def test_the_public_names_are_those_of_the_manual():
    public = {
        "siteblind": "ResultFolder Scorer ServerError SiteblindError SlideError SlideRecord SlideResult "
        "TileResults Tls",
        "siteblind_deploy": "local_triton",
        "siteblind_training": "SiteBlind cached_repository export_repository open_features",
    }
    for package, names in public.items():
        module = import_module(package)
        assert [name for name in module.__all__ if getattr(module, name)] == names.split()


def test_the_metrics_in_the_manual_are_those_that_exist():
    import_module("siteblind.gateway.monitoring")
    ours = {family.name for family in metrics.REGISTRY.collect() if family.name.startswith("siteblind_")}
    listed = re.findall(r"^\| `(siteblind_\w+?)(?:_total)?`", (ROOT / "docs/monitoring.md").read_text(), re.MULTILINE)
    assert set(listed) == ours | {"siteblind_engine"}  # Triton exports that one.


def test_the_source_files_that_the_manual_names_exist():
    packages = [ROOT, ROOT / "client/siteblind", ROOT / "training/siteblind_training", ROOT / "deploy/siteblind_deploy"]
    for name in re.findall(r"[\w/]+/\w+\.py\b", TEXT):
        assert any((package / name.lstrip("/")).exists() for package in packages), name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], anchor
