"""Several readers of one slide give what one gives."""

from contextlib import closing

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from siteblind import Scorer
from siteblind._util.files import memory_file
from siteblind.errors import DecoderError
from siteblind.model.card import Tiling
from siteblind.tiler.channel import LEAST_BYTES, SLOTS_PER_LANE, Slots
from siteblind.tiler.job import Batching, TileBatch, TilingJob
from siteblind.tiler.pool import TilerPool
from siteblind.tiler.strips import READERS_VARIABLE, strips_of
from siteblind.tiler.tiles import tile_slide
from tests.support.slides import STARTER_MPP, tiled

TILING = Tiling(mpp=STARTER_MPP, tile_px=256)


@given(st.integers(1, 300), st.integers(1, 16), st.integers(1, 40))
def test_each_tile_is_in_exactly_one_batch(tiles, readers, size):
    coords = np.random.default_rng(tiles).integers(20, size=(tiles, 2))
    groups = [group for strip in strips_of(coords, readers, size) for group in strip]
    assert sorted(np.concatenate(groups)) == list(range(tiles))
    assert max(map(len, groups)) <= size


@pytest.mark.parametrize("readers", ["1", "3"])
def test_batches_that_are_held_keep_their_own_pixels(long_slide, readers, monkeypatch):
    """There are more batches than shared slots."""
    expected = tiled(long_slide)[1]
    monkeypatch.setenv(READERS_VARIABLE, readers)
    with closing(TilerPool()) as pool:
        batches = [
            each for each in pool.run(TilingJob(long_slide, TILING), Batching(224, 4)) if type(each) is TileBatch
        ]
    found = {tuple(xy): tile for each in batches for xy, tile in zip(each.coords.tolist(), each.pixels, strict=True)}
    assert found.keys() == expected.keys()
    assert all(np.array_equal(found[xy], expected[xy]) for xy in expected)


def test_a_result_does_not_depend_on_the_readers(long_slide, idle_server, monkeypatch):
    results = []
    for readers in ("1", "3"):
        monkeypatch.setenv(READERS_VARIABLE, readers)
        with Scorer(idle_server.address) as scorer:
            results.append(scorer.score(long_slide))
    np.testing.assert_array_equal(results[0].tiles.coords, results[1].tiles.coords)
    np.testing.assert_allclose(results[0].tiles.embeddings, results[1].tiles.embeddings, atol=1e-3)


def test_a_reader_that_dies_fails_the_slide(long_slide, monkeypatch):
    monkeypatch.setenv(READERS_VARIABLE, "2")
    earlier = set(psutil.Process().children())
    with closing(TilerPool()) as pool:
        answers = pool.run(TilingJob(long_slide, TILING), Batching(224, 2))
        next(each for each in answers if type(each) is TileBatch)
        (worker,) = set(psutil.Process().children()) - earlier
        worker.children()[0].kill()
        with pytest.raises(DecoderError, match="crashed"):
            list(answers)


def test_slides_that_are_refused_part_way_leave_every_slot_free(long_slide, monkeypatch):
    monkeypatch.setenv(READERS_VARIABLE, "3")
    slots, batch = Slots(memory_file()), np.ones(LEAST_BYTES, np.uint8)
    for _ in range(3):
        with closing(tile_slide(TilingJob(long_slide, TILING), Batching(224, 4), slots=slots)) as answers:
            next(each for each in answers if type(each) is TileBatch)
    assert None not in [slots.place(batch, lane) for lane in (1, 2, 3) for _ in range(SLOTS_PER_LANE)]


def test_a_batch_that_has_been_passed_on_keeps_its_slot_when_the_readers_end():
    slots, batch = Slots(memory_file()), np.ones(LEAST_BYTES, np.uint8)
    passed_on, unread = slots.place(batch, lane=1), slots.place(batch, lane=1)
    slots.place(slots.view(passed_on, LEAST_BYTES), lane=0)
    slots.reclaim()
    assert slots.place(batch, lane=1) == unread
