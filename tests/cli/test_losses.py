"""The commands give the drain's own answer to what would be lost, and pass waivers on to it."""

from unittest.mock import patch

import pytest

from handover.errors import Unavailable
from handover.kube.api import Answer
from tests.cli.simulated import Simulated, handover
from tests.doctor.cluster import DRAIN_TIMEOUT_SECONDS, DoctorCluster
from tests.doctor.test_charts import on_local_volumes, said
from tests.doctor.test_verdicts import break_a_pod, web
from tests.simulation.kubelet import Failure
from tests.simulation.workloads import RECREATE, App, BarePod, DaemonSet, Job, StatefulSet

STAYING = {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}
KEPT_AT_SCALE_DOWN = {"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}}


class Denied(Simulated):
    """It may not use one AWS service or operation, or read one Kubernetes resource."""

    def __init__(self, world, what):
        self._denied = what
        super().__init__(world)

    def call(self, service, operation, /, **parameters):
        if self._denied in (service, operation):
            raise Unavailable(f"{service} {operation}: denied", "AccessDeniedException")
        return super().call(service, operation, **parameters)

    def request(self, method, path, query=None, body=None):
        if path.endswith(f"/{self._denied}"):
            return Answer(403, {"reason": "Forbidden", "message": "forbidden"})
        return super().request(method, path, query, body)


def mounting(path):
    container = {"name": "app", "volumeMounts": [{"name": "data"}]}
    return {"containers": [container], "volumes": [{"name": "data", "hostPath": {"path": path}}]}


def cluster_of(*apps, **options):
    world = DoctorCluster(apps, {}, **options)
    world.run(30)
    return world


def host_of(world, app):
    return world.instance_of(world.cluster.pods_of(app)[0]["spec"]["nodeName"])


def waived(world, key):
    return Simulated(world).services().state.waivers.of("workers").all().get(key, [])


def held_by_a_bare_pod():
    world = cluster_of(BarePod("shell"), tick=10)
    world.terminate(host := host_of(world, "shell"), shrink=False)
    world.run(DRAIN_TIMEOUT_SECONDS + 60)
    return world, host


LASTING = {
    "bare-pod": lambda: BarePod("app"),
    "do-not-disrupt": lambda: App("app", 2, metadata=STAYING),
    "impossible-budget": lambda: App("app", 2, min_available=2, strategy=RECREATE),
    "local-volume": lambda: StatefulSet("app", 2, spec=mounting("/data")),
}


@pytest.mark.parametrize("check", LASTING)
def test_every_command_gives_the_same_answer_to_a_lasting_loss(check):
    world = cluster_of(LASTING[check]())
    host, before = host_of(world, "app"), world.in_service()
    examined, plan = handover(world, "doctor --json"), handover(world, f"plan {host} --json").json

    assert examined.code == 1
    assert {each["check"] for each in examined.json if each["blocks_refresh"]} == {check}
    assert {each["check"] for each in plan["losses"] if each["blocks"]} == {check}
    assert any(item["blocked"] for item in plan["items"])
    for command in ("refresh workers --fail-on never", f"replace {host}"):
        refused = handover(world, f"{command} --yes")
        assert (refused.code, check in refused.err) == (2, True)
    assert (world.group.refreshes, world.in_service()) == ([], before)


def test_look_alikes_refuse_nothing():
    world = cluster_of(
        StatefulSet("clock", 2, spec=mounting("/etc/localtime")),
        StatefulSet("ebs", 2, has_volume=True),
        App("cache", 2, spec={"volumes": [{"name": "data", "emptyDir": {}}]}),
        App("chart", 2, metadata=KEPT_AT_SCALE_DOWN),
        DaemonSet("agent", metadata=STAYING, spec=mounting("/data")),
        Job("report", run_seconds=200, metadata=STAYING),
    )

    assert said(world) == {("cannot tell", "job-too-long")}
    assert handover(world, "refresh workers --yes").code == 0


def test_a_budget_that_the_deadline_may_override_stalls_a_refresh_but_does_not_refuse_it():
    world = cluster_of(
        App("app", 2, min_available=2, strategy=RECREATE), on_drain_timeout="terminate"
    )

    assert said(world) == {("stalls", "impossible-budget")}
    assert handover(world, "doctor").code == 0


def test_doctors_requests_do_not_grow_with_volumes_or_jobs():
    def requests(count):
        sets = (StatefulSet(f"db{n}", 2, min_available=1, has_volume=True) for n in range(count))
        world = cluster_of(*sets, *(Job(f"job{n}") for n in range(count)))
        with patch.object(
            Simulated, "request", autospec=True, side_effect=Simulated.request
        ) as spy:
            said(world)
        return spy.call_count

    assert requests(12) == requests(2)


@pytest.mark.parametrize("what", ["persistentvolumes", "poddisruptionbudgets", "dynamodb"])
@pytest.mark.parametrize("command", ["refresh workers", "replace {}"])
def test_nothing_starts_on_what_could_not_be_checked(command, what):
    world = cluster_of(web())
    before, command = world.in_service(), command.format(host_of(world, "web"))
    refused = handover(world, f"{command} --yes", connection=Denied(world, what))

    assert (refused.code, world.group.refreshes, world.in_service()) == (2, [], before)


@pytest.mark.parametrize("option", ["--force", "--ignore bare-pod"])
@pytest.mark.parametrize("command", ["refresh workers", "replace {}"])
def test_a_waiver_reaches_the_lambdas_for_that_work_alone(command, option):
    world = cluster_of(BarePod("shell"))
    host = host_of(world, "shell")
    ended = handover(world, f"{command.format(host)} {option} --yes --json --timeout 3000")

    assert ended.code == 0
    assert waived(world, ended.json.get("id", host)) == ["bare-pod"]
    world.cluster.add(BarePod("later"))
    world.run(30)
    later = world.refresh()
    world.run(600)
    assert (later.status, world.cluster.count_serving("later")) == ("Cancelled", 1)


def test_force_does_not_waive_a_loss_that_it_could_not_show():
    world, hosts = on_local_volumes()
    blind = Denied(world, "persistentvolumes")
    ended = handover(world, "refresh workers --force --yes --timeout 3000", connection=blind)

    assert (ended.code, hosts <= set(world.cluster.nodes)) == (1, True)


def test_a_waiver_that_cannot_be_written_is_a_failure():
    world = cluster_of(web())
    host, read_only = host_of(world, "web"), Denied(world, "PutItem")
    refused = handover(world, f"replace {host} --ignore bare-pod --yes", connection=read_only)
    assert (refused.code, host in world.in_service()) == (2, True)

    ended = handover(world, "refresh workers --ignore bare-pod --yes", connection=read_only)
    assert (ended.code, "the Lambdas could not be told" in ended.err) == (1, True)


def test_a_replace_that_aws_refuses_leaves_no_waiver():
    world = cluster_of(BarePod("shell"))
    host, denied = host_of(world, "shell"), Denied(world, "TerminateInstanceInAutoScalingGroup")

    assert handover(world, f"replace {host} --force --yes", connection=denied).code == 2
    assert waived(world, host) == []


def test_a_held_drain_can_be_told_to_accept_its_loss():
    world, host = held_by_a_bare_pod()
    handover(world, f"replace {host} --ignore bare-pod --yes --timeout 1200")

    assert world.action(host).outcome == "Drained"


def test_data_on_a_node_that_the_refresh_spares_does_not_refuse_it():
    world, _ = on_local_volumes()

    assert handover(world, "refresh workers --outdated --yes").code == 0


def test_the_way_back_is_not_refused_for_what_the_stopped_refresh_broke():
    world = DoctorCluster([web(3, min_available=2)], {"web": "cluster"})
    world.images["2"] = {"failure": lambda app: Failure.CRASH_LOOP}
    world.group.template_version = world.group.latest_version = "2"
    full = {"spec": {"taints": [{"key": "full", "effect": "NoSchedule"}]}}
    for node in world.cluster.nodes.values():  # So the stuck pod cannot move back.
        world.cluster.change(node, full)
    stopped = world.refresh()
    world.run_until(lambda: stopped.status == "Cancelled", 3600)
    world.run(700)
    assert ("stalls", "exhausted-budget") in said(world)

    back = "refresh workers --template-version 1 --outdated --yes --timeout 5000"
    assert "the way back" in handover(world, back).err
    assert world.group.refreshes[0].status == "Successful"


def test_a_broken_pod_refuses_any_other_refresh():
    world = cluster_of(web(3, min_available=2))
    break_a_pod(world)

    assert handover(world, "refresh workers --yes").code == 2


def test_the_last_refreshs_preferences_count_before_the_maintenance_policy():
    world = DoctorCluster([web()], {"web": "attached"})
    assert said(world) == set()
    world.refresh({"MinHealthyPercentage": 90, "MaxHealthyPercentage": 100})

    assert ("loses traffic", "launch-first") in said(world)


def test_an_instance_on_standby_is_flagged():
    world = cluster_of(web())
    world.autoscaling.enter_standby(world.group, world.in_service()[0])
    world.run(30)

    assert said(world) == {("stalls", "standby")}


def test_the_id_of_a_retired_check_is_still_accepted():
    assert handover(cluster_of(web()), "doctor --ignore quorum,job-cut-short").code == 0
