"""What a node would lose. The time is 10,000, and each pod has run since 0."""

from handover.decide import losses
from handover.model.controllers import Controller, DisruptionBudget
from handover.model.losses import Contents, Disk, Resident
from handover.model.objects import Node
from handover.model.volumes import PersistentVolume, VolumeClaim
from tests.decide import builders
from tests.decide.builders import group, settings, table

NODE = Node(name="n", provider_id="aws:///zone-a/i-1")
IGNORED = {"node-handover/ignore-checks": "no-budget, Local-Volume"}
STAYS = {"karpenter.sh/do-not-disrupt": "true"}
CRASHING = {"ready": False, "containers": [{"waiting_reason": "CrashLoopBackOff"}]}
VOLUME = PersistentVolume(name="pv")


def pod(name="web-1", **fields):
    return builders.pod(name, **{"phase": "Running", "started_at": 1} | fields)


def kinds(*residents, disks=(), of=None, node=NODE, **chosen):
    contents = Contents(node, of or group(zones=("zone-a",)), residents, disks)
    found = losses.of(contents, settings(**chosen), 10_000)
    return [loss.kind + ("" if loss.is_lasting else "?") for loss in found]


def mounting(path, read_only=False, kind="", owner="StatefulSet"):
    spec = {
        "volumes": [{"name": "v", "hostPath": {"path": path, "type": kind}}],
        "containers": [{"volumeMounts": [{"name": "v", "readOnly": read_only}]}],
    }
    return Resident(pod(owner=owner, spec=spec))


def job(annotations=None, **fields):
    owners = [{"kind": "Job", "name": "j", "controller": True, "apiVersion": "batch/v1"}]
    running = pod(restart_policy="Never", annotations=annotations or {})
    running = type(running).model_validate(dict(running) | {"owners": owners})
    return Resident(running, Controller(name="j", **fields))


def under(desired, *others, own=None, owners=(), **status):
    own = own or pod()
    budget = DisruptionBudget(
        name="b", selector={}, desired_healthy=desired, expected_pods=1 + len(others),
        owners=owners, **status,
    )  # fmt: skip
    return Resident(own, budgets=(budget,), budgeted=(own, *others))


IGNORES_EVICTIONS = [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]


@table(
    "resident, expected",
    {
        "an ordinary pod": (Resident(pod()), []),
        "a StatefulSet's own directory": (mounting("/data/db"), ["local-volume"]),
        "one that only begins like the system's": (mounting("/etcd"), ["local-volume"]),
        "the system's": (mounting("/etc/localtime"), []),
        "one that it only reads": (mounting("/data", read_only=True), []),
        "a socket": (mounting("/opt/agent.sock", kind="Socket"), []),
        "a Deployment's cache": (mounting("/data", owner="ReplicaSet"), []),
        "a zone that its group still serves": (Resident(pod(), None, VOLUME), ["volume-zone?"]),
        "a bare pod": (Resident(pod(owner=None)), ["bare-pod"]),
        "one that is down already": (Resident(pod(owner=None, **CRASHING)), []),
        "one that has finished": (Resident(pod(owner=None, phase="Succeeded")), []),
        "a mark": (Resident(pod(annotations=STAYS), Controller(name="web")), ["do-not-disrupt"]),
        "an operator's mark": (Resident(pod(owner="Db", annotations=STAYS)), ["do-not-disrupt?"]),
        "a DaemonSet's mark": (Resident(pod(owner="DaemonSet", annotations=STAYS)), []),
        "a mark that has run out": (Resident(pod(annotations=dict.fromkeys(STAYS, "1h"))), []),
        "a Job with retries left": (job(), []),
        "a Job on its last try": (job(failed=6), ["job-too-long?"]),
        "one that ignores evictions": (job(backoff_limit=0, failure_rules=IGNORES_EVICTIONS), []),
        "a Job that has asked": (job(STAYS), ["job-too-long?"]),
        "a budget with no room": (under(1, own=pod(owner=None)), ["impossible-budget", "bare-pod"]),
        "a budget that is open": (under(1, pod("web-2"), allowed=1), []),
        "one that is shut for a moment": (
            under(1, pod("web-2", ready=False, created_at=9900)),
            [],
        ),
        "one that a broken pod has spent": (
            under(1, pod("web-2", **CRASHING), owners=[{"kind": "Db", "name": "db"}]),
            ["exhausted-budget?"],
        ),
        "a last pod": (Resident(pod(), siblings=(pod("web-2", **CRASHING),)), ["last-pod-held"]),
        "a leader with a standby": (Resident(pod(), siblings=(pod("web-2", ready=False),)), []),
    },
)
def test_what_a_pod_would_lose(resident, expected):
    assert kinds(resident) == expected


def disk(*related, **claim):
    return Disk(VOLUME, VolumeClaim(name="data", namespace="shop", **claim), related)


def user(owner="StatefulSet", **fields):
    volumes = [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]
    return Resident(pod(owner=owner, spec={"volumes": volumes}, **fields))


@table(
    "residents, options, is_lost",
    {
        "in use": ([user()], {}, True),
        "unused": ([], {}, True),
        "under the policy terminate": ([], {"on_drain_timeout": "terminate"}, True),
        "with a dead kubelet": (
            [user()],
            {"node": Node(name="n", conditions=[{"type": "Ready", "status": "Unknown"}])},
            True,
        ),
        "a DaemonSet's": ([user("DaemonSet")], {}, False),
        "ephemeral": ([], {"disks": (disk(owners=[{"kind": "Pod", "name": "p"}]),)}, False),
        "waived on the pod": ([user(annotations=IGNORED)], {}, False),
        "on the claim": ([], {"disks": (disk(annotations=IGNORED),)}, False),
        "on its class": ([], {"disks": (disk(Controller(name="c", annotations=IGNORED)),)}, False),
        "on the group": ([], {"of": group(tags=IGNORED)}, False),
        "in a group that is being deleted": ([], {"of": group(is_being_deleted=True)}, False),
    },
)
def test_data_on_the_nodes_disk(residents, options, is_lost):
    assert kinds(*residents, **{"disks": (disk(),)} | options) == ["local-volume"] * is_lost


def test_the_policy_terminate_accepts_every_other_loss():
    assert kinds(under(1, own=pod(owner=None)), job(STAYS), on_drain_timeout="terminate") == []


def test_a_zone_is_lasting_once_the_group_has_left_it_and_no_loss_once_the_group_is_emptied():
    stranded = Resident(pod(), None, VOLUME)

    assert kinds(stranded, of=group(zones=("zone-b",))) == ["volume-zone"]
    assert kinds(stranded, of=group(desired=0)) == []
