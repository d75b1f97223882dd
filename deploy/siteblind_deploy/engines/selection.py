"""Picks the fastest engine that passes the parity gate."""

import logging
from collections.abc import Callable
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


def select_engine(repository: Path, choice: str | None = None) -> str:
    """`choice` is an engine, a runtime or `auto`; by default, what the repository was exported for."""
    backbone = read_config(repository, contract.BACKBONE)
    choice = choice or parameter(backbone, contract.ENGINE_CHOICE_PARAMETER) or "auto"
    available = available_engines()
    candidates = [name for name in available if choice in ("auto", name, name.partition("-")[0])]
    if not candidates:
        raise ModelError(f"This machine cannot run {choice}; choose from {', '.join(available)} with --engine.")
    trials = Trials(graph_path(repository, contract.BACKBONE), input_px=backbone.input[0].dims[0])
    outputs_of = _adaptor_outputs(repository)
    reference = outputs_of(trials.of(REFERENCE))
    passed = []
    for name in candidates:
        try:
            trial = trials.of(name)
        except ModelError as error:
            log.warning("%s; leaving it out.", error)
            continue
        if fault := parity_fault(outputs_of(trial), reference):
            log.warning("%s fails the parity gate (%s); leaving it out.", name, fault)
        else:
            passed.append(trial)
    if not passed:
        raise ModelError(f"No engine for `{choice}` passes the parity gate; try `--engine auto`, or export again.")
    return max(passed, key=lambda trial: trial.tiles_per_second).engine


def _adaptor_outputs(repository: Path) -> Callable[[Trial], dict[str, Floats]]:
    """The gate judges what users receive, so a trial's features go through the adaptor, if there is one."""
    if not (repository / contract.ENSEMBLE).exists():
        return lambda trial: {contract.FEATURES: trial.features}
    graph = graph_path(repository, contract.ADAPTOR)
    text = parameter(read_config(repository, contract.ENSEMBLE), contract.CARD_PARAMETER) or ""
    if ModelCard.parse(text, f"The model card in {repository}", ModelError).adaptor_sha256 != file_sha256(graph):
        raise ModelError(f"{graph} is not the adaptor that the model card describes; export the model again.")
    adaptor = load_engine(REFERENCE, graph)
    return lambda trial: {contract.FEATURES: trial.features, **adaptor.run(trial.features)}
