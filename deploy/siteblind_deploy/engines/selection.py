"""Picks the fastest engine that passes the parity gate."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from siteblind.aliases import Floats
from siteblind.card import ModelCard
from siteblind.errors import ModelError
from siteblind.files import file_sha256
from siteblind.triton import contract
from siteblind.triton.repository import graph_path, parameter, read_config
from siteblind_deploy.engines.catalogue import REFERENCE, available_engines, load_engine
from siteblind_deploy.engines.parity import parity_fault
from siteblind_deploy.engines.trial import Trial, Trials

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Selection:
    engine: str
    rejected: list[str]
    """Engines that were wanted or tried, and could not run or failed the gate."""


def select_engine(repository: Path, choice: str | None = None) -> Selection:
    """`choice` is an engine, a runtime or `auto`; by default, what the repository was exported for."""
    backbone, graph = read_config(repository, contract.BACKBONE), graph_path(repository, contract.BACKBONE)
    choice = choice or parameter(backbone, contract.ENGINE_CHOICE_PARAMETER) or "auto"
    available = available_engines(graph)
    wanted = [name for name in available if choice in ("auto", name, name.partition("-")[0])]
    # A GPU's plan is made where it is served, so its failure must not take the service down.
    fallbacks = [name for name in available if name not in wanted] if choice.startswith(("tensorrt", "pytorch")) else []
    if not wanted and not fallbacks:
        raise ModelError(f"This machine cannot run {choice}; choose from {', '.join(available)} with --engine.")
    rejected = [] if wanted else [choice]
    if not wanted:
        log.warning("This machine cannot run %s; the next engine serves.", choice)
    trials, outputs_of = Trials(graph, input_px=backbone.input[0].dims[0]), adaptor_outputs(repository)
    reference = outputs_of(trials.of(REFERENCE).features)
    for group in (wanted, fallbacks):
        passed = {name: trial for name in group if (trial := _passing(name, trials, outputs_of, reference))}
        rejected += [name for name in group if name not in passed]
        if passed:
            return Selection(max(passed, key=lambda name: passed[name].tiles_per_second), rejected)
    raise ModelError(f"No engine for `{choice}` passes the parity gate; try `--engine auto`, or export again.")


def _passing(
    name: str, trials: Trials, outputs_of: Callable[[Floats], dict[str, Floats]], reference: dict[str, Floats]
) -> Trial | None:
    try:
        trial = trials.of(name)
    except ModelError as error:
        log.warning("%s; leaving it out.", error)
        return None
    if fault := parity_fault(outputs_of(trial.features), reference):
        log.warning("%s fails the parity gate (%s); leaving it out.", name, fault)
        return None
    return trial


def adaptor_outputs(repository: Path) -> Callable[[Floats], dict[str, Floats]]:
    """The gate judges what users receive, so features go through the adaptor, if there is one."""
    if not (repository / contract.ENSEMBLE).exists():
        return lambda features: {contract.FEATURES: features}
    graph = graph_path(repository, contract.ADAPTOR)
    if served_card(repository).adaptor_sha256 != file_sha256(graph):
        raise ModelError(f"{graph} is not the adaptor that the model card describes; export the model again.")
    adaptor = load_engine(REFERENCE, graph)
    return lambda features: {contract.FEATURES: features, **adaptor.run(features)}


def served_card(repository: Path) -> ModelCard:
    text = parameter(read_config(repository, contract.ENSEMBLE), contract.CARD_PARAMETER) or ""
    return ModelCard.parse(text, f"The model card in {repository}", ModelError)
