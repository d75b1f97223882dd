import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from siteblind.model.card import Familiarity
from siteblind.model.focus import FOCUS_TILES, focus_level, largest_focus
from siteblind.model.pooling import TileScores, influence, pooling_statistic, score_slide
from siteblind_training.model_folder import STARTER, read_card

SEEDS = st.integers(0, 2**32 - 1)


def grid(rows, columns):
    return 2 * np.indices((rows, columns)).reshape(2, -1).T[:, ::-1]


@given(SEEDS, st.integers(1, 15), st.integers(1, 15))
def test_the_focus_level_is_the_highest_at_which_enough_tiles_touch(seed, rows, columns):
    scores = np.random.default_rng(seed).normal(size=(rows, columns))

    def suffices(level):
        sizes = np.bincount(ndimage.label(scores >= level, np.ones((3, 3)))[0].ravel())[1:]
        return sizes.max() >= FOCUS_TILES or sizes.sum() >= scores.size / 4

    assert focus_level(scores.ravel(), grid(rows, columns)) == max(filter(suffices, scores.ravel()))


@pytest.mark.parametrize("focus", [np.s_[100:103, 50:53], np.s_[0, :9], (range(9), range(9))])
def test_a_focus_of_any_shape_is_found_in_a_large_slide_and_scattered_tiles_are_none(focus):
    scores = np.full((200, 200), -5.0)
    scores[15::10, 15::10] = 9
    assert focus_level(scores.ravel(), grid(200, 200)) == -5
    scores[focus] = 4
    assert focus_level(scores.ravel(), grid(200, 200)) == 4


def test_the_largest_focus_is_the_longest_line_across_touching_tiles():
    places = np.vstack([grid(2, 3), grid(1, 4) + np.array([21, 21])])
    assert largest_focus(places, np.array([1.0, 2.0])) == pytest.approx(5)
    assert largest_focus(places[:0], np.ones(2)) == 0


@given(SEEDS, st.floats(0.1, 1000))
def test_attention_stays_finite_and_within_the_evidence_and_ignores_order(seed, spread):
    evidence = np.random.default_rng(seed).normal(0, spread, (50, 3)).astype(np.float32)
    forward, backward = (pooling_statistic(TileScores(each, each), "attention") for each in (evidence, evidence[::-1]))
    assert forward == pytest.approx(backward)
    assert ((evidence.mean(axis=0) <= forward) & (forward <= evidence.max(axis=0) + 1e-3)).all()
    assert influence(evidence, np.array([0.1, 0.2, 0.7])).max(axis=0) == pytest.approx([0.1, 0.2, 0.7])


def test_an_unfamiliar_slide_keeps_its_score_and_gets_no_call():
    card = read_card(STARTER).model_copy(update={"familiarity": Familiarity(threshold=2, false_alarm_rate=0.05)})
    tiles = TileScores(np.tile([0.999, 0.001], (16, 1)), places=grid(4, 4))
    familiar, unfamiliar = (score_slide(card, tiles, np.full(16, distance)) for distance in (1, 3))
    assert (familiar.call, unfamiliar.call) == ("positive", None)
    assert familiar.probabilities == unfamiliar.probabilities


def call_of(cancer, rows, columns, is_placed=True):
    """The starter's call on a benign slide in which these tiles have these probabilities of cancer."""
    own = np.full((rows, columns), 0.05)
    for tiles, probability in cancer:
        own[tiles] = probability
    tiles = TileScores(np.c_[own.ravel(), 1 - own.ravel()], places=grid(rows, columns) if is_placed else None)
    found = score_slide(read_card(STARTER), tiles, np.ones(own.size))
    return found.call or found.no_call


@pytest.mark.parametrize(
    ("cancer", "rows", "columns", "expected"),
    [
        ([], 20, 25, "negative"),
        ([(np.s_[::4, ::4], 0.9)], 20, 25, "negative"),
        ([(np.s_[:3, :3], 0.97)], 20, 25, "positive"),
        ([(np.s_[5, 3:10], 0.97)], 200, 250, "focus"),
        ([(np.s_[row : row + 2, :3], 0.95) for row in (0, 3, 6)], 9, 9, "focus"),
        ([(np.s_[5, 5], 0.995)], 200, 250, "focus"),
        ([(np.s_[1, 1], 0.96)], 4, 5, "focus"),
        ([(np.s_[0, 0], 0.97)], 1, 1, "tissue"),
        ([], 2, 3, "tissue"),
    ],
)
def test_a_confident_focus_is_never_called_negative_and_a_scrap_gets_no_call(cancer, rows, columns, expected):
    assert call_of(cancer, rows, columns) == expected


def test_a_confident_tile_counts_without_places_too():
    assert [call_of(cancer, 20, 25, is_placed=False) for cancer in ([], [((5, 5), 0.995)])] == ["negative", "focus"]
