"""Bad images, and what looks like one but is harmless. Each acts on the workload `subject`."""

from collections.abc import Callable
from dataclasses import dataclass, field

from tests.simulation.autoscaler import Autoscaler
from tests.simulation.kubelet import Failure
from tests.simulation.manual import SAFE_TO_EVICT
from tests.simulation.pods import is_orphan
from tests.simulation.workloads import App, BarePod, Job, Operated, StatefulSet, marked

SUBJECT = "subject"
OWNERS = {"Deployment": App, "StatefulSet": StatefulSet, "operator": Operated}
OLD_IMAGE = {"labels": {"team": "shop", "unused": "yes"}}


@dataclass(frozen=True)
class Change:
    image: dict = field(default_factory=dict)  # This is how the new image differs from the old.
    subject: dict = field(default_factory=dict)  # These are the fields of the workload under test.
    apps: Callable = list  # It returns the other workloads.
    begin: Callable = lambda world: None  # It is called just before the refresh starts.
    reason: str = ""  # Kubernetes' own words for what is wrong
    shows_at_launch: bool = False


def _failing(failure, reason, **subject):
    image = {"failure": lambda app: app.name == SUBJECT and failure}
    return Change(image, subject, reason=reason)


def _without_an_address(app):
    """DaemonSets are taken to use the host's network."""
    return app.kind != "DaemonSet" and Failure.NO_ADDRESS


def _stop_the_controller(world):
    world.controller_paused = True


BAD_IMAGES = {
    "lost label": Change(
        {"labels": {"unused": "yes"}},
        {"spec": {"nodeSelector": {"team": "shop"}}},
        reason="team",
        shows_at_launch=True,
    ),
    "new taint": Change({"taints": ("dedicated",)}, reason="dedicated", shows_at_launch=True),
    "failing readiness": _failing(Failure.READINESS, "ContainersNotReady"),
    "crash loop": _failing(Failure.CRASH_LOOP, "CrashLoopBackOff"),
    "sidecar crash loop": _failing(
        Failure.SIDECAR_CRASH_LOOP, "CrashLoopBackOff", has_sidecar=True
    ),
    "failed pull": _failing(Failure.PULL, "ImagePullBackOff"),
    "wrong architecture": _failing(Failure.ARCHITECTURE, "CrashLoopBackOff"),
    "too little allocatable": Change(
        {"resources": {"cpu": "4"}}, {"millicores": 5000}, reason="Insufficient cpu"
    ),
    "no pod addresses": Change({"failure": _without_an_address}, reason="ContainerCreating"),
    "controller down": Change(begin=_stop_the_controller),
    "controller stalled": Change({"has_provider_id": False}),
}


def _broken():
    return [App("broken", 2, fails=lambda pod: Failure.CRASH_LOOP)]


def _roll_out_a_bad_revision(world):
    """The Deployment's old ReplicaSet goes on replacing its pods."""
    crashes = {"revision": "def", "fails": lambda pod: Failure.CRASH_LOOP}
    world.cluster.add(App("api-next", 1, rollout_of="api", **crashes))


def _once_a_pod_is_taken(act):
    """The replacements would never be Ready, so only the owner's change can end the wait."""

    def begin(world):
        subject = world.cluster.apps[SUBJECT]
        subject.start_seconds, replicas = 10**6, subject.replicas

        def meddle():
            owned = sum(not is_orphan(pod) for pod in world.cluster.serving(SUBJECT))
            if subject.replicas == replicas > owned:
                act(world.cluster)
                subject.start_seconds = App.start_seconds

        world.meddlers.append(meddle)

    return begin


def _scale_down(cluster):
    cluster.scale(SUBJECT, cluster.apps[SUBJECT].replicas - 1)
    for pod in cluster.pods_of(SUBJECT):
        pod["starts_at"] = min(pod.get("starts_at", 0), cluster.clock())


def _start_slowly(world):
    world.cluster.apps[SUBJECT].start_seconds = 1200


LOOK_ALIKES = {
    "broken before": Change(apps=_broken),
    "own bad rollout": Change(begin=_roll_out_a_bad_revision),
    "deleted": Change(begin=_once_a_pod_is_taken(lambda cluster: cluster.delete_workload(SUBJECT))),
    "scaled down": Change(begin=_once_a_pod_is_taken(_scale_down)),
    "standby": Change(apps=lambda: [App("leader", 2, elects_leader=True)]),
    "Job": Change(apps=lambda: [Job("batch", run_seconds=10**6, backoff_limit=6)]),
    "bare pod": Change(apps=lambda: [BarePod("debug", metadata=marked(SAFE_TO_EVICT))]),
    "startup probe": Change(subject={"startup_probe_seconds": 1500}, begin=_start_slowly),
    "autoscaler": Change(
        {"resources": {"cpu": "4"}},
        {"millicores": 5000},
        begin=lambda world: Autoscaler(world, boot_seconds=60),
    ),
    "unused label": Change({"labels": {"team": "shop"}}),
}
CHANGES = BAD_IMAGES | LOOK_ALIKES


def start_refresh(world, change, preferences, *, can_roll_back):
    world.images["2"] = change.image
    change.begin(world)
    return apply_version(world, world.group, "2", preferences, can_roll_back=can_roll_back)


def apply_version(world, group, version, preferences, *, can_roll_back):
    """AWS can roll back only a refresh that itself names the new launch template version."""
    group.latest_version = version
    request = {"AutoScalingGroupName": group.name, "Preferences": preferences}
    if can_roll_back:
        template = {"LaunchTemplateId": group.template_id, "Version": version}
        request["DesiredConfiguration"] = {"LaunchTemplate": template}
    else:
        group.template_version = version
    world.account.call("autoscaling", "StartInstanceRefresh", request)
    return group.refresh
