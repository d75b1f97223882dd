from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from siteblind.scoring.local_runner import _filled
from siteblind.tiler.job import TileBatch


@given(st.lists(st.integers(0, 8)))
def test_only_the_last_batch_is_short_and_tiles_keep_their_places(sizes):
    numbers = np.split(np.arange(sum(sizes)), np.cumsum(sizes[:-1], dtype=int))
    batches = [TileBatch(np.c_[each, each], each.astype(np.uint8).reshape(-1, 1, 1, 1), Counter()) for each in numbers]
    filled = list(_filled(iter(batches), 8))
    assert all(len(batch.coords) == 8 for batch in filled[:-1])
    assert sorted(x for batch in filled for x in batch.coords[:, 0]) == list(range(sum(sizes)))
    assert all(np.array_equal(batch.coords[:, 0] % 256, batch.pixels.ravel()) for batch in filled)
