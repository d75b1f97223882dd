"""The plain words with which a report opens."""

import numpy as np

from siteblind_training.audit.findings import Figure, ProfileFindings

NEAR_CHANCE = 0.65
REDUCED = 0.8
DISEASE_TOLERANCE = 0.01
NO_SIGNAL = 0.55


def verdict(raw: dict[str, Figure], unnamed: dict[str, Figure], named: dict[str, Figure]) -> str:
    """Hospital and disease are both read from the same embedding, with the probes that the raw features get."""
    words = [_on_hospital(_leak(raw), _leak(unnamed)), _on_disease(raw["disease"].mean, unnamed["disease"].mean)]
    if (leak := _leak(named)) is not None:
        words.append(f"With the hospitals named, a probe finds the hospital at {leak:.2f}.")
        words.append(_on_disease(raw["disease"].mean, named["disease"].mean))
    return " ".join(words)


def on_profiles(found: dict[str, ProfileFindings]) -> str:
    if not found or any(each.hospital is None for each in found.values()):
        return "Nothing is known of new hospitals, or of profiles: too few hospitals are large enough to test them."
    raw, known, joined, new = (found[setting] for setting in ("raw", "known", "joined", "new"))
    words = (
        f"At hospitals that training never saw, a probe names the hospital at {new.hospital:.2f}, or at "
        f"{joined.hospital:.2f} once they have joined (with profiles from training {known.hospital:.2f}, raw features "
        f"{raw.hospital:.2f})."
    )
    if not (tasks := [name for name, task in raw.tasks.items() if task.transfer is not None]):
        return f"{words} No task has enough patients on both sides to tell what is kept."
    (before, tricked), (after, resisted) = (
        np.array([(each.tasks[name].transfer, each.tasks[name].shortcut) for name in tasks], float).mean(axis=0)
        for each in (raw, joined)
    )
    return (
        f"{words} On {len(tasks)} of your tasks, joined hospitals give a mean AUC of {after:.2f} (raw features "
        f"{before:.2f}), and {resisted:.2f} where the hospital is a shortcut (raw features {tricked:.2f})."
    )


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
    return (
        f"{finding} for unnamed slides of the training hospitals: the strongest fresh probe names it at "
        f"AUC {after:.2f} (raw features {before:.2f}, chance 0.50)."
    )


def _on_disease(before: float | None, after: float | None) -> str:
    if before is None or after is None:
        return "There are too few patients to judge the disease signal."
    if max(before, after) <= NO_SIGNAL:
        finding = "is absent from the raw features too"
    else:
        finding = "is kept" if after >= before - DISEASE_TOLERANCE else "suffers"
    loss = f", a loss of {before - after:.3f}" if finding == "suffers" else ""
    return f"In that embedding, the disease signal {finding}: AUC {after:.3f} (raw features {before:.3f}{loss})."
