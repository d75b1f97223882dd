"""The program that `entry.c` runs inside Triton. Its one argument is the path of that library."""

import os
import sys
from contextlib import suppress
from importlib import import_module

LINKED_MODULES = ("_ssl", "_hashlib", "_ctypes", "_bz2", "_lzma", "_zstd")


def bind_to_own_libraries() -> None:
    """Load the standard modules whose C libraries Triton brings in older versions, so that each keeps to its own.

    The linker would prefer Triton's for each function that it has, and a mix of two OpenSSLs crashes.
    """
    sys.setdlopenflags((usual := sys.getdlopenflags()) | os.RTLD_DEEPBIND)
    for name in LINKED_MODULES:
        with suppress(ImportError):  # Python can be built without some.
            import_module(name)
    sys.setdlopenflags(usual)


if __name__ == "__main__":
    bind_to_own_libraries()
    from siteblind_deploy.backend.calls import serve

    serve(sys.argv[1])
