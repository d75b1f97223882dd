"""NVIDIA's `tritonserver` from the `nvidia-pytriton` wheel or NVIDIA's image, and the backends folder that it needs."""

import os
import shutil
import subprocess
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

from siteblind.errors import ServerError

HOME_VARIABLE = "SITEBLIND_TRITON"


def triton_binary() -> Path:
    return _triton_home() / "bin" / "tritonserver"


def client_memory_options() -> list[str]:
    """Since 26.04, Triton takes no shared memory from clients without a flag that earlier releases refuse."""
    if not os.environ.get(HOME_VARIABLE):  # The wheel's is 2.51.
        return []
    usage = subprocess.run([triton_binary(), "--help"], capture_output=True, env=triton_environment())
    return ["--allow-client-shm=true"] if b"--allow-client-shm" in usage.stdout + usage.stderr else []


def lay_out_backends(folder: Path) -> None:
    """The wheel has no ONNX Runtime backend, so ours stands in under that name, on top of the Python backend."""
    home = _triton_home()
    python = folder / "python"
    python.mkdir(parents=True)
    stubs = (
        "backends/python" if os.environ.get(HOME_VARIABLE) else f"python_backend_stubs/{sysconfig.get_python_version()}"
    )
    stub = home / stubs / "triton_python_backend_stub"
    if not stub.exists():
        raise ServerError(f"This Triton does not support Python {sysconfig.get_python_version()}; use 3.11 or 3.12.")
    for file in (stub, *(home / "backends" / "python").glob("*triton_python*")):
        shutil.copy(file, python)  # Triton refuses a link that leads out of the folder.
    (folder / "onnxruntime").mkdir()
    # The first entry is the script's folder or the working directory, where any file could shadow a package.
    path = [str(Path(entry).absolute()) for entry in (sys.path if sys.flags.safe_path else sys.path[1:])]
    shim = f"import sys\nsys.path[:0] = {path!a}\nfrom siteblind_deploy.server.backend import TritonPythonModel\n"
    (folder / "onnxruntime" / "model.py").write_text(shim)


def triton_environment() -> dict[str, str]:
    """Makes the Python that Triton embeds the same as this one, with the same packages."""
    bundled = None if os.environ.get(HOME_VARIABLE) else _triton_home().parents[1] / "nvidia_pytriton.libs"
    libraries = [_python_library().parent, bundled, os.environ.get("LD_LIBRARY_PATH")]
    return {
        **os.environ,
        "LD_LIBRARY_PATH": os.pathsep.join(str(folder) for folder in libraries if folder),
        # It runs isolated, deaf to PYTHONPATH, and takes its environment from the first `python3` on the PATH.
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)]),
    }


def _triton_home() -> Path:
    if home := os.environ.get(HOME_VARIABLE):
        return Path(home)
    wheel = find_spec("pytriton")  # Located but never imported: only its binaries are used.
    if wheel is None or wheel.origin is None:
        raise ServerError(
            "Triton is not installed; run `pip install '.[serve]'` in siteblind's folder, or name a running one "
            "with `server=`."
        )
    return Path(wheel.origin).parent / "tritonserver"


def _python_library() -> Path:
    name = f"libpython{sysconfig.get_python_version()}.so.1.0"
    for folder in (Path(sysconfig.get_config_var("LIBDIR")), Path(sys.base_prefix, "lib")):
        for library in (folder / name, folder / str(sysconfig.get_config_var("MULTIARCH")) / name):
            if library.exists():
                return library
    raise ServerError(f"Triton needs {name}; install it (on Debian: libpython{sysconfig.get_python_version()}).")
