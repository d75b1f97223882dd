"""The plain words with which a report opens."""

from siteblind_training.audit.findings import Figure

NEAR_CHANCE = 0.65
REDUCED = 0.8
DISEASE_TOLERANCE = 0.01
NO_SIGNAL = 0.55


def verdict(raw: dict[str, Figure], ours: dict[str, Figure]) -> str:
    return f"{_on_hospital(_leak(raw), _leak(ours))} {_on_disease(raw['disease'].mean, ours['disease'].mean)}"


def _leak(figures: dict[str, Figure]) -> float | None:
    return max((auc for name in ("site_mlp", "site_linear") if (auc := figures[name].mean) is not None), default=None)


def _on_hospital(before: float | None, after: float | None) -> str:
    if before is None or after is None:
        return "No fold has three patients of one hospital and class: too few to tell whether the hospital is gone."
    if before <= NEAR_CHANCE and after <= NEAR_CHANCE:
        finding = "The raw features show little of the hospital to begin with"
    elif after <= NEAR_CHANCE:
        finding = "Little of the hospital is left"
    elif after <= REDUCED and after < before:
        finding = "The hospital is reduced, but not gone"
    else:
        finding = "The hospital is not removed"
    return f"{finding}: the strongest fresh probe names it at AUC {after:.2f} (raw features {before:.2f}, chance 0.50)."


def _on_disease(before: float | None, after: float | None) -> str:
    if before is None or after is None:
        return "There are too few patients to judge the disease signal."
    if max(before, after) <= NO_SIGNAL:
        finding = "is absent from the raw features too"
    else:
        finding = "is kept" if after >= before - DISEASE_TOLERANCE else "suffers"
    return f"The disease signal {finding}: AUC {after:.3f} (raw features {before:.3f})."
