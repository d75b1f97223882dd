"""Triton's C interface, as `tritonbackend.h` and `tritonserver.h` declare it. It exists only inside the server."""

import ctypes
from ctypes import POINTER, c_bool, c_char_p, c_double, c_int, c_int32, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from enum import IntEnum
from functools import cache
from typing import Any, NamedTuple

type Handle = int
"""The address of one of Triton's objects."""


class ErrorCode(IntEnum):
    INTERNAL = 1
    INVALID_ARG = 3
    UNAVAILABLE = 4


class TritonError(Exception):
    """An error that Triton gave us, or one for it to give to a client."""

    def __init__(self, message: str, code: ErrorCode = ErrorCode.INTERNAL) -> None:
        super().__init__(message)
        self.code = code

    @classmethod
    def of(cls, error: Exception) -> TritonError:
        return error if isinstance(error, TritonError) else cls(f"{type(error).__name__}: {error}")

    def new_handle(self) -> Handle:
        """Return this as a `TRITONSERVER_Error`, which the caller owns."""
        return int(call_unchecked("TRITONSERVER_ErrorNew", self.code, str(self).encode(errors="replace")))


class Out(NamedTuple):
    """Marks a parameter through which a function gives a result. It starts as zero."""

    kind: Any


SHAPE = POINTER(c_int64)
BUFFER_PLACE = (Out(c_int), Out(c_int64))
"""The memory type and device of a buffer. As zeros they ask for the CPU's, which Triton need not grant."""
TIMES = (c_uint64,) * 4

PARAMETERS: dict[str, tuple[Any, ...]] = {
    "TRITONBACKEND_InputBuffer": (c_void_p, c_uint32, Out(c_void_p), Out(c_uint64), *BUFFER_PLACE),
    "TRITONBACKEND_InputProperties": (c_void_p, *map(Out, (c_char_p, c_int, SHAPE, c_uint32, c_uint64, c_uint32))),
    "TRITONBACKEND_ModelConfig": (c_void_p, c_uint32, Out(c_void_p)),
    "TRITONBACKEND_ModelInstanceDeviceId": (c_void_p, Out(c_int32)),
    "TRITONBACKEND_ModelInstanceModel": (c_void_p, Out(c_void_p)),
    "TRITONBACKEND_ModelInstanceReportBatchStatistics": (c_void_p, c_uint64, *TIMES),
    "TRITONBACKEND_ModelInstanceReportStatistics": (c_void_p, c_void_p, c_bool, *TIMES),
    "TRITONBACKEND_ModelRepository": (c_void_p, Out(c_int), Out(c_char_p)),
    "TRITONBACKEND_ModelVersion": (c_void_p, Out(c_uint64)),
    "TRITONBACKEND_OutputBuffer": (c_void_p, Out(c_void_p), c_uint64, *BUFFER_PLACE),
    "TRITONBACKEND_RequestInputByIndex": (c_void_p, c_uint32, Out(c_void_p)),
    "TRITONBACKEND_RequestInputCount": (c_void_p, Out(c_uint32)),
    "TRITONBACKEND_RequestOutputCount": (c_void_p, Out(c_uint32)),
    "TRITONBACKEND_RequestOutputName": (c_void_p, c_uint32, Out(c_char_p)),
    "TRITONBACKEND_RequestParameter": (c_void_p, c_uint32, Out(c_char_p), Out(c_int), Out(c_void_p)),
    "TRITONBACKEND_RequestParameterCount": (c_void_p, Out(c_uint32)),
    "TRITONBACKEND_RequestRelease": (c_void_p, c_uint32),
    "TRITONBACKEND_ResponseNew": (Out(c_void_p), c_void_p),
    "TRITONBACKEND_ResponseOutput": (c_void_p, Out(c_void_p), c_char_p, c_int, SHAPE, c_uint32),
    "TRITONBACKEND_ResponseSend": (c_void_p, c_uint32, c_void_p),
    "TRITONSERVER_ErrorDelete": (c_void_p,),
    "TRITONSERVER_ErrorMessage": (c_void_p,),
    "TRITONSERVER_ErrorNew": (c_int, c_char_p),
    "TRITONSERVER_MessageDelete": (c_void_p,),
    "TRITONSERVER_MessageSerializeToJson": (c_void_p, Out(c_void_p), Out(c_size_t)),
    "TRITONSERVER_MetricFamilyNew": (Out(c_void_p), c_int, c_char_p, c_char_p),
    "TRITONSERVER_MetricNew": (Out(c_void_p), c_void_p, POINTER(c_void_p), c_uint64),
    "TRITONSERVER_MetricSet": (c_void_p, c_double),
    "TRITONSERVER_ParameterNew": (c_char_p, c_int, c_char_p),
}
STRING_PARAMETER = 0


def call(name: str, *arguments: Any) -> Any:
    """Call a function that can fail, with the arguments that are not `Out`. Return its result, or a list of several."""
    given = iter(arguments)
    results = [each.kind() for each in PARAMETERS[name] if isinstance(each, Out)]
    outs = iter(results)
    if error := call_unchecked(name, *[next(outs if isinstance(each, Out) else given) for each in PARAMETERS[name]]):
        message = ctypes.string_at(call_unchecked("TRITONSERVER_ErrorMessage", error))
        call_unchecked("TRITONSERVER_ErrorDelete", error)
        raise TritonError(message.decode(errors="replace"))
    values = [getattr(each, "value", each) for each in results]
    return values[0] if len(values) == 1 else values


def call_unchecked(name: str, *arguments: Any) -> Any:
    """Call a function and return the address that it gives, which for most is that of an error, or None."""
    return _function(name)(*arguments)


@cache
def _function(name: str) -> Any:
    kinds = (POINTER(each.kind) if isinstance(each, Out) else each for each in PARAMETERS[name])
    return ctypes.CFUNCTYPE(c_void_p, *kinds)((name, ctypes.CDLL(None)))
