"""What a coordinator does with its running SuperLink: register, revoke, list and run."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from fktke_flwr.data.checks import require_a_text_per_round
from fktke_flwr.deployment import keys
from fktke_flwr.deployment.coordinator import Coordinator
from fktke_flwr.deployment.protocol import DeployedPlan, check_site_name
from fktke_flwr.errors import FktkeError, Progress, counted, name_some
from fktke_flwr.evaluation.results import Results, read_results
from fktke_flwr.processes.superlink import SuperLink, superlink_at, write_app
from fktke_flwr.runs import run_folder
from fktke_flwr.runs.registry import require_deployable
from fktke_flwr.settings import DeployedSettings, parse

_STATES = {"online": "connected", "offline": "not connected", "registered": "never connected"}


def register(coordinator: Coordinator, name: str, public_key: Path | None) -> None:
    """Admit a site, under the name by which its peers will know it."""
    check_site_name(name)
    config, key = coordinator.config, public_key and keys.read_public_key(public_key)
    if not key and (config.authentication or not config.address):
        raise FktkeError(f"give the site.pub that {name} made with `fktke site init`")
    with coordinator.register_lock():
        held = coordinator.register()
        if name in held.sites and (name in held.keys or not key):
            raise FktkeError(
                f"{name} is registered already; revoke the site before giving it a new key"
            )
        if (owner := next((one for one in held.keys if held.keys[one] == key), name)) != name:
            raise FktkeError(f"{public_key} is the key of {owner}, and a key speaks for one site")
        node_id = held.sites.get(name)  # Older releases kept no keys.
        if key and config.authentication and config.address and not node_id:
            with _connected(coordinator) as superlink:
                node_id = _registered(superlink, key)
        with_key = held.keys | ({name: key} if key else {})
        coordinator.change_register(sites=held.sites | {name: node_id}, keys=with_key)


def revoke(coordinator: Coordinator, name: str) -> None:
    """Shut a site's key out for good."""
    with coordinator.register_lock():
        sites = coordinator.sites()
        if name not in sites:
            raise FktkeError(f"there is no site {name!r}; the sites are {name_some(sites, 50)}")
        del sites[name]
        coordinator.change_register(sites=sites)
    if coordinator.is_serving:
        unregister_revoked(coordinator)


def unregister_revoked(coordinator: Coordinator) -> None:
    """Make the SuperLink drop every key that the register has lost."""
    if coordinator.config.authentication and coordinator.has_register:
        with coordinator.register_lock(), _connected(coordinator) as superlink:
            for node_id in _node_states(superlink).keys() - set(coordinator.sites().values()):
                superlink.flwr("supernode", "unregister", node_id)


def describe_sites(coordinator: Coordinator) -> list[str]:
    """Return a line for each site that says whether the site is connected."""
    if not coordinator.config.address:
        known = coordinator.register().keys
        return [
            f"{name}: {keys.fingerprint(known[name])}"
            for name in sorted(coordinator.sites())
            if name in known
        ]
    with _connected(coordinator) as superlink:
        states = _node_states(superlink)
    sites = sorted(coordinator.sites().items())
    if not coordinator.config.authentication:
        online = counted(list(states.values()).count("connected"), "node")
        names = ", ".join(name for name, _ in sites) or "none"
        return [f"registered: {names}", f"connected: {online}, unnamed without authentication"]
    unknown = "the site's key is not known; revoke the site and register it anew"
    return [f"{name}: {states.get(node_id or '', unknown)}" for name, node_id in sites]


def run_deployed(
    coordinator: Coordinator,
    out: Path,
    changes: Mapping[str, object],
    *,
    send_public_set: bool,
    progress: Progress,
) -> Results:
    """Run the federation across the sites, or finish the run in `out` for those left out."""
    plan, out = plan_of_run(coordinator, changes, send_public_set), out.resolve()
    if out == coordinator.folder:
        raise FktkeError(f"{out} is the coordinator's folder; name another for the run")
    with run_folder.locked(coordinator.folder), run_folder.locked(out):
        with _connected(coordinator) as superlink:
            _stop_runs(superlink)  # A command that was killed leaves its run going.
        if notice := run_folder.begin(out, plan):
            progress(notice)
        with (
            run_folder.following_progress(out, progress) as show_new_lines,
            _connected(coordinator, out) as superlink,
        ):
            config = {"deployed_run": str(out)}
            try:
                run_id = superlink.submit(write_app(superlink.scratch / "app", config), config)
                superlink.wait(run_id, show_new_lines)
            except KeyboardInterrupt:
                with suppress(FktkeError):
                    _stop_runs(superlink)
                raise
        return read_results(out)


def plan_of_run(
    coordinator: Coordinator, changes: Mapping[str, object], send_public_set: bool
) -> DeployedPlan:
    """Return the plan of a run across the registered sites, with some settings changed."""
    settings = parse(DeployedSettings, {**coordinator.config.settings.model_dump(), **changes})
    require_deployable(settings.strategy)
    public_set, sites = coordinator.public_set(), coordinator.sites()
    probes = coordinator.probes(settings)
    require_a_text_per_round(settings, len(public_set.texts), len(probes))
    authenticates = coordinator.config.authentication
    if authenticates and (keyless := [name for name, node_id in sites.items() if not node_id]):
        raise FktkeError(f"revoke {name_some(keyless)}, and register each with its key")
    plan = DeployedPlan(
        settings=settings,
        labels=public_set.labels,
        public_size=len(public_set.texts),
        fingerprint=public_set.fingerprint,
        probes=probes,
        sites=sites if authenticates else dict.fromkeys(sites),
        sent_public_set=public_set if send_public_set else None,
    )
    if len(sites) < plan.quorum:
        raise FktkeError(
            f"quorum={plan.quorum} exceeds the {counted(len(sites), 'site')} registered"
        )
    return plan


@contextmanager
def _connected(coordinator: Coordinator, log_folder: Path | None = None) -> Iterator[SuperLink]:
    port, folder = coordinator.config.control_port, coordinator.folder
    if not coordinator.is_serving:
        raise FktkeError(f"the SuperLink is not running; run `fktke coordinator start {folder}`")
    log_path = (log_folder or folder) / run_folder.FLOWER_LOG_FILE
    with superlink_at(port, coordinator.authority, log_path) as superlink:
        yield superlink


def _registered(superlink: SuperLink, key: str) -> str:
    (file := superlink.scratch / "site.pub").write_text(key)
    try:
        return str(superlink.flwr("supernode", "register", str(file))["node-id"])
    except FktkeError as error:
        if "already in use" not in str(error):
            raise
        raise FktkeError(
            "the key was revoked, or is another site's; a key is registered only once, so"
            " the site has to make a new one with `fktke site init`"
        ) from error


def _node_states(superlink: SuperLink) -> dict[str, str]:
    nodes = superlink.flwr("supernode", "list")["nodes"]
    return {one["node-id"]: _STATES[one["status"]] for one in nodes if one["status"] in _STATES}


def _stop_runs(superlink: SuperLink) -> None:
    for run in superlink.flwr("ls")["runs"]:
        if not run["status"].startswith("finished"):
            superlink.flwr("stop", run["run-id"])
