"""One instance of a model: it refuses the requests that it must, and runs the others as one batch."""

import os
import sys
import traceback
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from siteblind.triton import contract
from siteblind.triton.engines import GPU_ENGINES, REFERENCE
from siteblind_deploy.backend import cuda
from siteblind_deploy.backend.api import ErrorCode, TritonError
from siteblind_deploy.backend.request import Reply, Request, joined
from siteblind_deploy.engines.loading import load_engine

type Inputs = dict[str, NDArray[Any]]


class ModelInstance:
    """Triton gives each instance a thread of its own, and one batch at a time."""

    def __init__(self, parameters: Mapping[str, str], input_name: str, graph: Path, device: int) -> None:
        self.engine_name = parameters.get(contract.ENGINE_PARAMETER, REFERENCE)
        self._server_start = parameters.get(contract.INSTANCE_PARAMETER)
        self._profiles = int(parameters.get(contract.PROFILES_PARAMETER, 0))
        self._input_name, self._device = input_name, device
        self._engine = load_engine(self.engine_name, graph, device)

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        """Return each request's outputs or error. No request fails because of another."""
        checked = list(map(self._checked, requests))
        accepted = [each for each in checked if not isinstance(each, TritonError)]
        replies = iter(self._replies(accepted) if accepted else ())
        return [each if isinstance(each, TritonError) else next(replies) for each in checked]

    def _checked(self, request: Request) -> Inputs | TritonError:
        try:
            meant_for, inputs = request.parameter(contract.INSTANCE_PARAMETER), request.inputs()
        except Exception as error:  # noqa: BLE001  # The client is told.
            return TritonError.of(error)
        if meant_for and self._server_start and meant_for != self._server_start:
            return TritonError("meant for an earlier start of this server", ErrorCode.UNAVAILABLE)
        if self._profiles:
            sites = inputs.setdefault(contract.SITE, np.zeros((len(inputs[self._input_name]), 1), np.int32))
            if ((sites < 0) | (sites > self._profiles)).any():
                return TritonError(f"{contract.SITE} must lie between 0 and {self._profiles}", ErrorCode.INVALID_ARG)
        return inputs

    def _replies(self, batch: list[Inputs]) -> list[Reply]:
        try:
            return self._run(batch)
        except Exception as error:  # noqa: BLE001  # The client is told.
            self._exit_if_device_is_dead()
            if len(batch) == 1:
                return [TritonError.of(error)]
        # Triton merged these requests, so each is run alone to find the bad one.
        return [reply for inputs in batch for reply in self._replies([inputs])]

    def _run(self, batch: list[Inputs]) -> list[Reply]:
        merged = {name: joined([inputs[name] for inputs in batch]) for name in batch[0]}
        outputs = self._engine.run(merged.pop(self._input_name), **merged)
        ends = accumulate((len(inputs[self._input_name]) for inputs in batch), initial=0)
        return [{name: values[start:end] for name, values in outputs.items()} for start, end in pairwise(ends)]

    def _exit_if_device_is_dead(self) -> None:
        """Only a new process gets a dead GPU back. Until then, the server would pass for ready and fail every batch."""
        if self.engine_name in GPU_ENGINES and cuda.is_dead(self._device):
            traceback.print_exc()
            print(f"GPU {self._device} has had a lasting fault; stopping Triton.", file=sys.stderr, flush=True)
            os._exit(1)
