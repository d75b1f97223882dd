"""Feeds a network on a GPU in chunks of one size, each replayed as a CUDA graph while the next is copied in."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from siteblind.triton.contract import ADAPTOR_INPUT, FEATURES, gpu_chunk
from siteblind.types import Floats

WARM_UP_RUNS = 3


class GpuRunner:
    """Each runner has streams of its own, because several share a process, and any thread may call one.

    On a CPU it does the same without streams or graphs, which is how its logic is tested.
    """

    def __init__(
        self, forward: Callable[[Tensor], Tensor], input_px: int, device: torch.device, chunk: int | None = None
    ) -> None:
        self._forward, self._device, self._on_gpu = forward, device, device.type == "cuda"
        self._input = torch.zeros(
            (chunk or gpu_chunk(input_px), input_px, input_px, 3), dtype=torch.uint8, device=device
        )
        self._stream = torch.cuda.Stream(device) if self._on_gpu else None
        if self._on_gpu:
            self._copies, self._graph = torch.cuda.Stream(device), torch.cuda.CUDAGraph()
            with self._own_stream():
                self._output = self._capture()

    @torch.no_grad()
    def run(self, batch: NDArray[Any]) -> dict[str, Floats]:
        parts = []
        with self._own_stream():
            for start in range(0, len(batch), len(self._input)):
                tiles = batch[start : start + len(self._input)]
                # The rest of a short chunk holds earlier tiles, whose features are dropped.
                self._input[: len(tiles)] = self._upload(tiles)
                parts.append(self._compute()[: len(tiles)].to(torch.float32, copy=True))
            features = torch.cat(parts).cpu().numpy()  # The only wait for the GPU.
        return {FEATURES: features, ADAPTOR_INPUT: features}

    @torch.no_grad()
    def stage_speeds(self, rounds: int = 20) -> dict[str, float]:
        """Return the tiles per second of copying alone and of computing alone, for the benchmark."""
        tiles, speeds = self._input.cpu().numpy(), {}
        wait = (torch.cuda if self._on_gpu else torch.cpu).synchronize
        for name, step in (("copy", partial(self._upload, tiles)), ("compute", partial(self._compute))):
            wait()
            start = time.perf_counter()
            for _ in range(rounds):
                step()
            wait()
            speeds[name] = rounds * len(tiles) / (time.perf_counter() - start)
        return speeds

    @contextmanager
    def _own_stream(self) -> Iterator[None]:
        if self._stream is None:
            yield
            return
        torch.cuda.set_device(self._device)  # This holds for one thread only.
        with torch.cuda.stream(self._stream):
            yield

    def _upload(self, tiles: NDArray[Any]) -> Tensor:
        staged = torch.empty(tiles.shape, dtype=torch.uint8, pin_memory=self._on_gpu)
        np.copyto(staged.numpy(), tiles)
        if not self._on_gpu:
            return staged
        with torch.cuda.stream(self._copies):
            uploaded = staged.to(self._device, non_blocking=True)
        torch.cuda.current_stream().wait_stream(self._copies)
        uploaded.record_stream(torch.cuda.current_stream())
        return uploaded

    def _compute(self) -> Tensor:
        if not self._on_gpu:
            return self._forward(self._input)
        self._graph.replay()
        return self._output

    @torch.no_grad()
    def _capture(self) -> Tensor:
        torch.cuda.synchronize()
        for _ in range(WARM_UP_RUNS):
            self._forward(self._input)
        # On a stream of its own, the graph shares no cuBLAS workspace with another runner's. Triton's other threads may
        # call CUDA meanwhile.
        with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
            return self._forward(self._input)
