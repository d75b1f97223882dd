"""What a server consists of: NVIDIA's `tritonserver`, our compiled backend, and the Python that this embeds."""

import logging
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path, PurePath

from siteblind._util.cache import cached_folder, whole_cached_folder
from siteblind._util.files import file_sha256, short_digest
from siteblind._util.outputs import Output
from siteblind.errors import ServerError
from siteblind_deploy.supervisor import last_line
from siteblind_deploy.wheels import downloaded_wheel

log = logging.getLogger(__name__)

HOME_VARIABLE = "SITEBLIND_TRITON"
"""This names a folder that `install_triton` has filled, or NVIDIA's /opt/tritonserver."""
BINARY = "bin/tritonserver"

PACKAGE, VERSION = "nvidia-pytriton", "0.7.0"
"""This holds Triton 2.51, the only build of the server that NVIDIA publishes outside its containers."""
WHEEL_SHA256 = {
    "x86_64": "21f063ff93bb426d0c06b7a55e7eb9efcfe62c0dddd9a908e9877e18710128df",
    "aarch64": "f99e07ee56fe065337453956afba17d2673e02ec6a632c3de26ce6e7b32a0898",
}
LEAST_GLIBC = (2, 35)
WHEEL_FILES = {"*/bin/tritonserver": "bin", "*.libs/*.so*": "lib", "*/licenses/LICENSE": "."}

BACKEND_SOURCE = Path(__file__).parents[1] / "backend" / "entry.c"
BACKEND_LIBRARY = "onnxruntime/libtriton_onnxruntime.so"
"""Ours takes the name of NVIDIA's ONNX Runtime backend, so that one repository loads on either."""

OR_A_SERVER = "or name a running server with `server=`"
OR_A_COPY = f"or run `siteblind install-triton FOLDER` on another machine, and set {HOME_VARIABLE} to a copy"


@dataclass(frozen=True)
class Installation:
    binary: Path
    backends: Path
    environment: dict[str, str]


def installed_triton() -> Installation:
    """Return the server's parts. At first use, Triton is fetched and the backend is compiled."""
    require_prerequisites()
    python = {"SITEBLIND_PYTHON": sys.executable, "SITEBLIND_LIBPYTHON": str(_python_library())}
    home = _provided_home() or _cached_home()
    return Installation(home / BINARY, _built_backends() or _cached_backends(), {**os.environ, **python})


def install_triton(folder: Path) -> None:
    """Give `folder` what it lacks of Triton and the backend, so that serving needs neither internet nor a compiler."""
    sources = {_backends_in(Path()) / BACKEND_LIBRARY: _cached_backends() / BACKEND_LIBRARY}
    if not (folder / BINARY).exists():
        _require_platform()
        home = _cached_home()
        sources |= {path.relative_to(home): path for path in home.rglob("[!.]*") if path.is_file()}
        sources[Path(BINARY)] = sources.pop(Path(BINARY))  # It comes last, to vouch for the others.
    output = Output(folder, "install-triton", recognise=lambda path: path.match(BACKEND_LIBRARY))
    with output.locked(), output.replacing(*map(str, sources)) as staged:
        for source, target in zip(sources.values(), staged, strict=True):
            shutil.copy(source, target)


def require_prerequisites() -> None:
    """Say what this machine lacks to run a server, without fetching or building anything."""
    if not all(map(find_spec, ("onnxruntime", "huggingface_hub"))):
        raise ServerError(f"This install has no server; run `pip install '.[serve]'` in its folder, {OR_A_SERVER}.")
    if not _provided_home():
        _require_platform()
    _python_library()
    if not _built_backends():
        _compiler()


def _require_platform() -> None:
    library, version = platform.libc_ver()
    is_recent = library == "glibc" and tuple(map(int, version.split(".")[:2])) >= LEAST_GLIBC
    if not is_recent or platform.machine() not in WHEEL_SHA256:
        glibc = ".".join(map(str, LEAST_GLIBC))
        raise ServerError(f"Triton needs 64-bit Linux with glibc {glibc} or later; use a container, {OR_A_SERVER}.")


def _provided_home() -> Path | None:
    """Return the Triton that the user has provided, by the variable or by installing its wheel."""
    if not (name := os.environ.get(HOME_VARIABLE)):
        installed = (each for each in metadata.distributions(name=PACKAGE) if each.version == VERSION)
        return next((Path(str(each.locate_file("pytriton/tritonserver"))) for each in installed), None)
    if not Path(name, BINARY).is_file():
        raise ServerError(f"{HOME_VARIABLE} names {name}, which has no {BINARY}; see `siteblind install-triton`.")
    return Path(name).absolute()


def _cached_home() -> Path:
    return cached_folder("triton", WHEEL_SHA256[platform.machine()][:16], _fetch_triton)


def _fetch_triton(home: Path) -> None:
    """Lay the program out as NVIDIA's image does. It finds its libraries in `lib` by itself."""
    log.info("Fetching Triton (55 MB, first use only).")
    with downloaded_wheel(f"{PACKAGE}=={VERSION}", WHEEL_SHA256.values(), f"check the network, {OR_A_COPY}") as wheel:
        for member in map(PurePath, wheel.namelist()):
            for pattern, folder in WHEEL_FILES.items():
                if member.match(pattern) and not member.name.startswith("libpython"):
                    (home / folder).mkdir(exist_ok=True)
                    (home / folder / member.name).write_bytes(wheel.read(str(member)))
    (home / BINARY).chmod(0o755)


def _backend_key() -> str:
    return short_digest(file_sha256(BACKEND_SOURCE), platform.machine())


def _backends_in(home: Path) -> Path:
    return home / f"siteblind-backend-{_backend_key()}"


def _built_backends() -> Path | None:
    if (home := _provided_home()) and (_backends_in(home) / BACKEND_LIBRARY).is_file():
        return _backends_in(home)
    return whole_cached_folder("backends", _backend_key())


def _cached_backends() -> Path:
    return cached_folder("backends", _backend_key(), _compile_backend)


def _compile_backend(backends: Path) -> None:
    (library := backends / BACKEND_LIBRARY).parent.mkdir()
    command = [_compiler(), "-shared", "-fPIC", "-pthread", "-O2", "-o", str(library), str(BACKEND_SOURCE), "-ldl"]
    built = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if built.returncode:
        cause = next((line for line in built.stderr.splitlines() if "error" in line), last_line(built.stderr))
        raise ServerError(f"The server's backend does not compile ({cause}); on Debian, install gcc and libc6-dev.")


def _compiler() -> str:
    if found := next(filter(None, map(shutil.which, (os.environ.get("CC") or "cc", "gcc", "clang"))), None):
        return found
    raise ServerError(f"The server needs a C compiler once; install one (on Debian: gcc and libc6-dev), {OR_A_COPY}.")


def _python_library() -> Path:
    package = f"libpython{sysconfig.get_config_var('LDVERSION')}"
    for folder in (Path(sysconfig.get_config_var("LIBDIR")), Path(sys.base_prefix, "lib")):
        for place in (folder, folder / str(sysconfig.get_config_var("MULTIARCH"))):
            if (library := place / f"{package}.so.1.0").exists():
                return library
    raise ServerError(f"Triton needs Python's shared library; install it (on Debian: {package}), or use uv's Python.")
