"""The environment of our processes: a private home, ports and garbage collection."""

import atexit
import gc
import os
import pkgutil
import shutil
import socket
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module, util
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

from fktke_flwr.files import CACHE_VARIABLE, cache_folder

START_WITHIN_SECONDS = 300
"""A process of Flower's or Ray's gets so long to start, which a busy machine needs."""

_CONNECT_WITHIN_SECONDS = 20
_OFF_THE_NETWORK = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On Linux too, this keeps Ray to loopback.
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
# Jupyter forces colours, and `flwr` would then put them into its JSON.
_NOT_PASSED_ON = {"RAY_ADDRESS", "FORCE_COLOR", "CLICOLOR_FORCE", "TTY_COMPATIBLE"}
_LONGEST_TEMPORARY_PATH = 20
_IN_USE = ".in-use"
_ALLOCATIONS_PER_COLLECTION = 10_000


@contextmanager
def private_home(cluster: str | None = None) -> Iterator[tuple[Path, dict[str, str]]]:
    """Yield a scratch folder, and variables that make it Flower's and Ray's home, off the network.

    Ray joins the `cluster` at that address, and without one starts its own.
    """
    from huggingface_hub.constants import HF_HOME

    bypassed = os.environ.get("no_proxy", os.environ.get("NO_PROXY", ""))
    with _scratch_folder() as scratch:
        # Ray asks the cloud providers' metadata services who hosts it, unless it finds this file.
        Path(scratch, "ray_bootstrap_config.yaml").write_text("{}")
        environment = {
            **{name: value for name, value in os.environ.items() if name not in _NOT_PASSED_ON},
            **_OFF_THE_NETWORK,
            "RAY_raylet_start_wait_time_s": str(START_WITHIN_SECONDS),
            "RAY_worker_register_timeout_seconds": str(START_WITHIN_SECONDS),
            "RAY_agent_register_timeout_ms": str(1000 * START_WITHIN_SECONDS),
            **dict.fromkeys(["HOME", "FLWR_HOME", "RAY_TMPDIR"], scratch),
            # These would move with the home.
            "HF_HOME": HF_HOME,
            CACHE_VARIABLE: str(cache_folder()),
            "PYTHONUSERBASE": sysconfig.get_config_var("userbase"),
            # Flower starts its own programs by name.
            "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")]),
            **dict.fromkeys(["no_proxy", "NO_PROXY"], f"127.0.0.1,localhost,{bypassed}".strip(",")),
        }
        if cluster:
            environment["RAY_ADDRESS"] = cluster
            if not cluster.startswith(("127.", "localhost:")):
                environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "1"
        yield Path(scratch), environment


@contextmanager
def _scratch_folder() -> Iterator[str]:
    """Yield a temporary folder, and clear away those of killed processes, whose locks are free."""
    import fcntl  # Windows has none, and predicting needs none.

    # Ray's sockets live in here, and a socket's path may not pass about 100 characters.
    base = gettempdir() if len(gettempdir()) <= _LONGEST_TEMPORARY_PATH else "/tmp"
    for mark in Path(base).glob(f"fktke*/{_IN_USE}"):
        with suppress(OSError), mark.open() as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.fstat(file.fileno()).st_uid == os.getuid():
                shutil.rmtree(mark.parent)
    with (
        TemporaryDirectory(prefix="fktke", dir=base) as scratch,
        Path(scratch, "new").open("w") as file,
    ):
        fcntl.flock(file, fcntl.LOCK_EX)
        Path(file.name).rename(Path(scratch, _IN_USE))
        yield scratch


def usable_cores() -> int:
    """Count the cores that this process may use, under a container's quota too."""
    from joblib import cpu_count

    return int(
        os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
        or cpu_count(only_physical_cores=True)
    )


def free_port() -> int:
    """Return a port of the loopback address that nothing listens on."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def is_listening(port: int, host: str = "127.0.0.1") -> bool:
    """Tell whether a program takes connections at a port."""
    try:
        with socket.create_connection((host, port), _CONNECT_WITHIN_SECONDS):
            return True
    except (OSError, UnicodeError):  # The second is for a malformed host name.
        return False


@cache
def collect_less_often() -> None:
    """Collect garbage rarely, which saves two seconds of scanning torch's lasting objects."""
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    atexit.register(gc.freeze)


def import_own_strategies() -> None:
    """Import our package `strategies` past a user's module of that name, and leave them theirs."""
    folder = Path(__file__).parents[2] / "strategies"
    theirs = sys.modules.get("strategies")
    found = getattr(theirs, "__spec__", None) if theirs else util.find_spec("strategies")
    if "strategies.fktke" in sys.modules or (found and found.origin == str(folder / "__init__.py")):
        return
    spec = util.spec_from_file_location("strategies", folder / "__init__.py")
    assert spec, "the package is installed beside this one"
    sys.modules["strategies"] = util.module_from_spec(spec)
    try:  # Python finds a submodule that is loaded without looking at its package.
        for module in pkgutil.iter_modules([str(folder)]):
            import_module(f"strategies.{module.name}")
    finally:
        del sys.modules["strategies"]
        sys.modules.update({"strategies": theirs} if theirs else {})
