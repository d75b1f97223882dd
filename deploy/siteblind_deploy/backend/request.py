"""One of Triton's requests, with its tensors as NumPy arrays."""

import ctypes
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from siteblind.types import Floats
from siteblind_deploy.backend import cuda
from siteblind_deploy.backend.api import STRING_PARAMETER, Handle, TritonError, call, call_unchecked

type Reply = Mapping[str, Floats] | TritonError
type Times = tuple[int, int, int, int]
"""When a batch began, when its computing began and ended, and when it ended, in monotonic nanoseconds."""

UINT8, INT32, FP32 = 2, 8, 11
DATA_TYPES = {UINT8: np.uint8, INT32: np.int32, FP32: np.float32}
GPU_MEMORY = 2
FINAL_RESPONSE = RELEASE_ALL = 1


class Request:
    def __init__(self, handle: Handle) -> None:
        self._handle = handle

    def parameter(self, name: str) -> str | None:
        """Return the request's text parameter of this name, if it has one."""
        for index in range(call("TRITONBACKEND_RequestParameterCount", self._handle)):
            key, kind, value = call("TRITONBACKEND_RequestParameter", self._handle, index)
            if key == name.encode() and kind == STRING_PARAMETER:
                return ctypes.string_at(value).decode(errors="replace")
        return None

    def inputs(self) -> dict[str, NDArray[Any]]:
        """Return the tensors by name. They may lie in Triton's memory, so they are valid only until `finish`."""
        count = call("TRITONBACKEND_RequestInputCount", self._handle)
        return dict(_read(call("TRITONBACKEND_RequestInputByIndex", self._handle, index)) for index in range(count))

    def finish(self, reply: Reply, instance: Handle, times: Times) -> None:
        """Send the reply and give the request back to Triton. Whatever goes wrong, that happens exactly once."""
        with suppress(TritonError):  # No response can be made or sent, as when the client has gone.
            response = call("TRITONBACKEND_ResponseNew", self._handle)
            error = reply if isinstance(reply, TritonError) else self._fill(response, reply)
            call_unchecked("TRITONBACKEND_ModelInstanceReportStatistics", instance, self._handle, not error, *times)
            _send(response, error)
        call_unchecked("TRITONBACKEND_RequestRelease", self._handle, RELEASE_ALL)

    def _fill(self, response: Handle, outputs: Mapping[str, Floats]) -> TritonError | None:
        try:
            for index in range(call("TRITONBACKEND_RequestOutputCount", self._handle)):
                name = call("TRITONBACKEND_RequestOutputName", self._handle, index)
                _write(response, name, np.ascontiguousarray(outputs[name.decode()], np.float32))
        except Exception as error:  # noqa: BLE001  # The client is told, as when its shared memory is too small.
            return TritonError.of(error)
        return None


def joined(parts: list[NDArray[Any]]) -> NDArray[Any]:
    """Concatenate arrays, without copying one that is alone."""
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _read(tensor: Handle) -> tuple[str, NDArray[Any]]:
    name, data_type, shape, rank, _, buffers = call("TRITONBACKEND_InputProperties", tensor)
    parts = [_bytes_at(*call("TRITONBACKEND_InputBuffer", tensor, index)) for index in range(buffers)]
    return name.decode(), joined(parts).view(DATA_TYPES[data_type]).reshape(shape[:rank])


def _bytes_at(address: int, size: int, memory_type: int, device: int) -> NDArray[np.uint8]:
    if memory_type != GPU_MEMORY:
        return np.frombuffer((ctypes.c_char * size).from_address(address), np.uint8)
    cuda.copy((data := np.empty(size, np.uint8)).ctypes.data, address, size, device)
    return data


def _write(response: Handle, name: bytes, values: Floats) -> None:
    shape = (ctypes.c_int64 * values.ndim)(*values.shape)
    output = call("TRITONBACKEND_ResponseOutput", response, name, FP32, shape, values.ndim)
    address, memory_type, device = call("TRITONBACKEND_OutputBuffer", output, values.nbytes)
    if memory_type == GPU_MEMORY:
        cuda.copy(address, values.ctypes.data, values.nbytes, device)
    elif address:  # An ensemble gives no buffer for a tensor that nobody reads.
        ctypes.memmove(address, values.ctypes.data, values.nbytes)


def _send(response: Handle, error: TritonError | None) -> None:
    handle = error.new_handle() if error else None
    try:
        call("TRITONBACKEND_ResponseSend", response, FINAL_RESPONSE, handle)
    finally:
        if handle:
            call_unchecked("TRITONSERVER_ErrorDelete", handle)
