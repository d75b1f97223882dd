"""The config file, routing, and when a series is ready."""

import re
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from siteblind import SiteblindError
from siteblind.gateway.config import checked_config, read_settings
from siteblind.gateway.jobs.inbox import Inbox, is_uid
from siteblind.gateway.jobs.levels import usable_levels
from siteblind.gateway.jobs.routing import route
from siteblind.model.card import Tiling
from tests.support.dicom import header, specimen
from tests.support.programs import ROOT

LEAST = 'state = "state"\n[pacs.main]\ndicom = "PACS@pacs:104"\n'
TILING = Tiling(mpp=0.5, tile_px=256)


def load(folder, text, encoding="utf-8"):
    (file := folder / "gateway.toml").write_bytes(text.encode(encoding))
    return checked_config(read_settings(file), file)


def test_a_file_from_notepad_is_read_and_its_paths_start_beside_it(tmp_path):
    config = load(tmp_path, LEAST.replace("\n", "\r\n"), "utf-8-sig")
    assert (config.state, config.pacs["main"].dicom) == (tmp_path / "state", ("PACS", "pacs", 104))


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ("pol_s = 3", "pacs.main.pol_s: no such key"),
        ('password = "secret"', "no such key"),
        ('url = "https://me:secret@pacs/"', "keep secrets out"),
        ('retrieve = "post"', "retrieve"),
        ('[pacs.other]\ndicom = "PACS@other:104"', "one PACS only"),
        ('[pacs.other]\ndicom = "other:104"', "AET@HOST:PORT"),
        ('[[rules]]\nmodel = "lung"', "not under `models`"),
        ('[[rules]]\nmodel = "default"\nattributes.Stain = "x"', "no DICOM keyword"),
        ("[models.a]\n[models.b]", "need `rules`"),
        ("[intake", "not TOML"),
    ],
)
def test_a_mistake_is_named(tmp_path, more, cause):
    with pytest.raises(SiteblindError, match=cause) as caught:
        load(tmp_path, LEAST + more)
    assert "secret@" not in str(caught.value)


def test_the_manuals_examples_are_valid():
    (whole, *_) = examples = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/pacs.md").read_text(), re.DOTALL)
    for example in examples:
        assert checked_config(tomllib.loads(whole) | tomllib.loads(example), None).pacs


def level(mpp, frames=4, kind="VOLUME", **more):
    image = header(256, 256, 1, (mpp, mpp), "1.2", kind, "RGB")
    image.update({"NumberOfFrames": frames, **more})
    return image


@pytest.mark.parametrize(
    ("rule", "matches"),
    [
        ({"stain": "36879007"}, True),
        ({"stain": ["H&E", "*EOSIN*"], "specimen": "skin*", "sender": "pacs"}, True),
        ({"stain": "*eosin*", "specimen": "*lung*"}, False),
        ({"stain": "staining"}, False),
        ({"attributes": {"ImageType": "VOLUME", "Manufacturer": "Gen*"}}, True),
        ({"attributes": {"InstitutionName": "*"}}, False),
    ],
)
def test_a_rule_needs_all_of_its_conditions(rule, matches):
    config = checked_config(tomllib.loads(LEAST) | {"rules": [{"model": "default", **rule}]}, None)
    assert bool(route(config, [level(0.5, SpecimenDescriptionSequence=[specimen()])], "PACS")) == matches


@given(st.integers(2, 5).flatmap(lambda count: st.permutations(range(count))), st.booleans())
def test_a_level_is_used_only_once_every_part_has_come(order, is_sparse):
    def part(number):
        told = {"DimensionOrganizationType": "TILED_SPARSE", "InConcatenationTotalNumber": len(order)}
        image = level(0.25, 1, ConcatenationUID="1.9", InConcatenationNumber=number + 1, **told if is_sparse else {})
        image.TotalPixelMatrixColumns, image.TotalPixelMatrixRows = 128 * len(order), 128
        return image

    parts = [part(number) for number in order]
    for count in range(1, len(parts)):
        assert usable_levels([level(2), *parts[:count], parts[0]], TILING, is_overdue=False) is None
    assert usable_levels(parts, TILING, is_overdue=False).enlargement == 1


def test_a_sparse_concatenation_of_unknown_length_is_waited_out():
    part = level(0.25, 2, ConcatenationUID="1.9", InConcatenationNumber=1, DimensionOrganizationType="TILED_SPARSE")
    assert [bool(usable_levels([part], TILING, is_overdue)) for is_overdue in (False, True)] == [False, True]


@given(st.text(st.characters(min_codepoint=32, max_codepoint=126), min_size=1, max_size=16))
def test_any_ae_title_stays_inside_the_inbox(tmp_path_factory, sender):
    folder = tmp_path_factory.mktemp("inbox")
    (folder / "new").touch()
    Inbox(folder).add(folder / "new", "1.2", "1.3", sender)
    assert [(each.uid, each.sender) for each in Inbox(folder).by_series()["1.2"]] == [("1.3", sender)]
    assert Inbox(folder).file_of("1.2", "1.3", [sender]).exists()
    assert Inbox(folder).file_of("1.2", "1.3", ["ANOTHER HOSPITAL*"]) is None
    assert not any(map(is_uid, ["..", "1/2", "1.2\n", "", None, "1" * 65]))
