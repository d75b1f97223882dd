"""Tells whether a stored record is of the same slide, region and settings as a new one."""

from itertools import product
from typing import NamedTuple

from siteblind._util.files import short_digest
from siteblind.results.record import RecordHeader, SlideRecord

FORMAT_1_TILER_REVISIONS = (1, 2)


class SlideIds(NamedTuple):
    """What tells a slide and its region from others."""

    name: str
    source_id: str
    content_id: str | None = None
    files_id: str | None = None
    mask: str | None = None

    @classmethod
    def of(cls, header: RecordHeader) -> SlideIds:
        ids = header.provenance
        return cls(header.name, ids.source_id, ids.content_id, ids.files_id, header.mask)


def likeness(stored: SlideRecord, new: SlideIds) -> int:
    """Return 2 for the same content, 1 for other content at the same path, and 0 for another slide."""
    if stored.provenance.content_id and stored.provenance.content_id == new.content_id:
        return 2
    if any(_had_format_1_inputs(stored, new.files_id, mask) for mask in {None, new.mask}):
        return 2
    return int(stored.provenance.source_id == new.source_id)


def is_other_content(stored: SlideRecord, new: RecordHeader) -> bool:
    """Tell whether the file is known to have been replaced since, so that the stored score is not its own."""
    return len({stored.provenance.content_id, new.provenance.content_id} - {None}) == 2


def has_same_region(stored: SlideRecord, new: RecordHeader) -> bool:
    if stored.format_version == 1:  # It does not record the mask, so it counts only if it is shown to be the same.
        return _had_format_1_inputs(stored, new.provenance.files_id, new.mask)
    return stored.mask == new.mask


def is_current(stored: SlideRecord, new: RecordHeader) -> bool:
    """Tell whether scoring again would give the stored result."""
    old, now = stored.provenance, new.provenance
    was_touched = old.source_id == now.source_id and old.files_id != now.files_id
    return (stored.model, old.inputs_id, old.content_id) == (
        new.model,
        now.inputs_id,
        now.content_id,
    ) and not was_touched


def _had_format_1_inputs(stored: SlideRecord, files_id: str | None, mask: str | None) -> bool:
    """Format 1 has the files' sizes and times only within one digest, so each possible setting is tried."""
    if stored.format_version > 1:
        return False
    mpp = stored.geometry.mpp_x if stored.geometry and stored.geometry.mpp_from == "user" else None
    return stored.provenance.inputs_id in {
        short_digest(revision, files_id, mpp, mask or False, raw_features, stored.provenance.engine)
        for revision, raw_features in product(FORMAT_1_TILER_REVISIONS, (False, True))
    }
