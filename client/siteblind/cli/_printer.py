"""Shows a run over many slides on the terminal."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from siteblind.cli._terminal import console, with_flags
from siteblind.errors import SlideError
from siteblind.model.card import ModelCard
from siteblind.results.record import SlideRecord
from siteblind.status import Status
from siteblind.types import Progress


class Printer:
    def __init__(self, bar_for: Callable[[str], AbstractContextManager[Progress]]) -> None:
        self.progress_of = bar_for

    def started(self, card: ModelCard, engine: str) -> None:
        console.print(f"Model {card.name} on {engine}. {card.notice}")

    def finished(self, record: SlideRecord, is_new: bool) -> None:
        console.print(_describe(record) + ("" if is_new else ", from an earlier run"))

    def explain(self, error: SlideError) -> str:
        return with_flags(str(error))


def _describe(record: SlideRecord) -> str:
    flag = "".join(f"; {fault}: {count:,}" for fault, count in record.dropped.items())
    if record.status == Status.SCORED:
        scores = ", ".join(f"{name} {value:.3f}" for name, value in record.probabilities.items()) or "embedded"
        scores = f"share of {scores}" if record.score_kind == "share" else scores
        scores = f"{record.call_text}; {scores}" if record.call_text else scores
        scores += f"; largest focus {record.largest_focus_mm:.1f} mm" if record.largest_focus_mm else ""
        flag += "; unlike the model's training data" if record.unfamiliar and not record.call_text else ""
        coverage = f", with {record.coverage}" if record.coverage else ""
        return f"{record.name}: {scores} (tiles: {record.tiles:,}{coverage}{flag})"
    return f"{record.name}: failed. {record.error}" if record.error else f"{record.name}: no tissue{flag}"
