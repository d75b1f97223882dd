"""Accounts for a slide's tissue, and refuses a slide of which too much is lost."""

from collections import Counter
from collections.abc import Sequence

from siteblind.errors import FilteredError
from siteblind.tiler.quality import Fault
from siteblind.types import Floats

MAX_DAMAGED_SHARE, MAX_LOST_SHARE = 0.1, 0.5
CAUSES = {
    "blur": "is out of focus; scan it again",
    "ink": "is under pen, or has a stain other than H&E that looks like pen; clean it, or give a mask",
    "stain": "has too little stain for the model's normalisation; stain it again",
    "unscanned": "is missing at the scale that the model needs; copy all of its files, or scan it again",
    "damaged": "is damaged; copy or scan it again",
}


class Tally:
    """`covered` is the share of the tissue that lies in the `candidates`, which are the tiles that will be tried."""

    def __init__(self, covered: float, candidates: int) -> None:
        self._covered, self._candidates = covered, candidates
        self._dropped, self._lost = Counter[str](), dict.fromkeys(CAUSES, 0.0)
        self.kept, self._kept_tissue = 0, 0.0

    @property
    def tissue_scored(self) -> float:
        """Tiles that turn out to be glass, or pen on glass, count neither way."""
        return self._covered * self._kept_tissue / max(self._kept_tissue + sum(self._lost.values()), 1e-9)

    @property
    def is_hopeless(self) -> bool:
        return self._dropped["damaged"] > MAX_DAMAGED_SHARE * self._candidates

    def add(self, faults: Sequence[Fault | None], shares: Floats) -> Counter[str]:
        """Count a batch, given each tile's share of tissue, and return how many tiles each filter dropped."""
        for fault, share in zip(faults, shares.tolist(), strict=True):
            if fault is None:
                self.kept, self._kept_tissue = self.kept + 1, self._kept_tissue + share
            elif fault.loses_tissue:
                self._lost[fault.filter_name] += share
        self._dropped += (dropped := Counter(fault.filter_name for fault in faults if fault))
        return dropped

    def require_enough(self) -> None:
        lost, damaged = sum(self._lost.values()), self._dropped["damaged"]
        if damaged > MAX_DAMAGED_SHARE * (self.kept + damaged):
            cause = f"Over {MAX_DAMAGED_SHARE:.0%} of its tiles are damaged; copy or scan it again."
        elif lost > MAX_LOST_SHARE * (self._kept_tissue + lost):
            cause = f"Most of its tissue {CAUSES[max(self._lost, key=self._lost.__getitem__)]}."
        elif self._dropped["ink"] and not self.kept:
            cause = "It shows only ink, or a stain other than H&E that looks like ink; check it, or give a mask."
        else:
            return
        raise FilteredError(cause, dict(sorted(self._dropped.items())))
