"""How long a pod goes on serving once it has been evicted, as far as its manifest tells."""

import re
from collections.abc import Iterable
from typing import Any

from handover.model.objects import Service
from handover_cli.doctor.apps import App, containers_of

Container = dict[str, Any]

UNITS = {"h": 3600, "m": 60, "s": 1, "": 1}
DURATION = r"[\s=:\"']+(\d+(?:\.\d+)?)([hms]?)\b"
SLEEP = re.compile(rf"\bsleep{DURATION}")
LOOP = re.compile(r"\b(?:while|until|for)\b")
# ingress-nginx's hook, which signals at once.
AT_ONCE = "/wait-shutdown"
# With these, a server goes on accepting requests after its signal: ingress-nginx, Traefik, Istio,
# Kong, and Kubernetes' own servers.
KEEPS_ACCEPTING = re.compile(
    r"(?:shutdown-grace-period|requestAcceptGraceTimeout|termination_?Drain_?Duration(?:_seconds)?"
    rf"|kong quit --wait|shutdown-delay(?:-duration)?){DURATION}",
    re.I,
)
# These suggest that it drains, by a setting or a file that cannot be read from here.
MAY_DRAIN = re.compile(r"drain|lame.?duck|shutdown.?(?:delay|wait)|envoy|proxyv2|haproxy", re.I)


def serves_for(app: App, service: Service | None, enough: float = 0) -> float | None:
    """In seconds. None if there is no telling, or if `enough` depends on which container serves."""
    containers = _serving(list(containers_of(app)), service)
    delays = [_delay(container) for container in containers]
    known = [min(delay, app.grace_seconds) for delay in delays if delay is not None]
    if None in delays or len({delay >= enough for delay in known}) > 1:
        return None
    return min(known, default=0)


def configuration(containers: Iterable[Container]) -> str:
    words = []
    for container in containers:
        words += [
            container.get("image", ""),
            *container.get("command", ()),
            *container.get("args", ()),
        ]
        words += [f"{entry['name']}={entry.get('value')}" for entry in container.get("env", ())]
    return " ".join(words)


def _serving(containers: list[Container], service: Service | None) -> list[Container]:
    """Those with a port that the Service leads to. If none declares one, it may be any."""
    wanted = {port.target_port or port.port for port in service.ports} if service else set()

    def listens(container: Container) -> bool:
        ports = container.get("ports", ())
        return any(wanted & {port.get("containerPort"), port.get("name")} for port in ports)

    return list(filter(listens, containers)) or containers


def _delay(container: Container) -> float | None:
    hook = container.get("lifecycle", {}).get("preStop", {})
    command, settings = (
        " ".join(hook.get("exec", {}).get("command", ())),
        configuration([container]),
    )
    slept = hook.get("sleep", {}).get("seconds", 0) + _seconds(SLEEP, command)
    accepting = _seconds(KEEPS_ACCEPTING, f"{command} {settings}")
    is_script = bool(command) and not (slept or AT_ONCE in command)
    is_opaque = is_script or "httpGet" in hook or (not slept and MAY_DRAIN.search(settings))
    if LOOP.search(command) or (is_opaque and not accepting):
        return None
    return float(slept + accepting)


def _seconds(pattern: re.Pattern[str], text: str) -> float:
    return sum(float(amount) * UNITS[unit.lower()] for amount, unit in pattern.findall(text))
