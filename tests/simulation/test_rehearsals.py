"""`plan`, `replay` and `dry_run` say what a real drain then does, and change nothing."""

import pytest

from handover.engine import lifecycle
from handover.engine.driver import rehearse
from handover.model.action import Transition
from handover.model.groups import Member
from handover.model.notice import Notice
from handover.names import DRAIN_ORDER_ANNOTATION, SURGE_ANNOTATION
from handover_cli import overview, planning
from tests.simulation.helpers import vault
from tests.simulation.workers import Process
from tests.simulation.workloads import App, Job, StatefulSet
from tests.simulation.world import World

SURGING = {"annotations": {SURGE_ANNOTATION: "true"}}


def termination_of(world, instance_id):
    member = Member(instance_id, "workers", "Terminating:Wait")
    return lifecycle.begin(Notice(Transition.TERMINATE, instance_id), member, 1, world.now)


def done(world):
    return [e["message"][6:] for e in world.logs if e["message"].startswith("done: ")]


@pytest.mark.parametrize(
    "apps",
    [
        [],
        [App("ingress", 1)],
        [App("ingress", 1, metadata=SURGING)],
        [App("dns", 3, spec={"priority": 2_000_000_000})],
    ],
    ids=["replicated", "only pod", "surge", "critical"],
)
def test_a_rehearsed_step_is_the_real_one(apps):
    world = World(apps=apps, surge=True)
    world.cluster.apps["web"].min_available = 0  # A dry run uses up no budget.
    leaving = world.hosts_of("ingress")[0]
    lines = rehearse(Process(world).services, termination_of(world, leaving))
    assert done(world) == world.actions() == world.cluster.events == []

    world.group.attached = []
    world.terminate(leaving)
    world.run_until(lambda: world.action(leaving))

    acts = [line for line in lines if not line.startswith(("warn that", "come back", "deregister"))]
    assert acts == done(world)
    warned = [line.removeprefix("warn that ") for line in lines if line.startswith("warn that")]
    assert tuple(warned) == world.action(leaving).warnings


def test_a_plan_gives_the_order_in_which_the_pods_then_leave():
    world = World(apps=[App("dns", 3, spec={"priority": 2_000_000_000})])
    leaving = world.hosts_of("ingress")[0]
    plan = planning.lay_out(Process(world).services, termination_of(world, leaving))
    world.terminate(leaving)
    world.settle()

    whens = {item.what: item.when for item in plan.items}
    evicted = [whens[line.removeprefix("evict ")] for line in done(world) if "evict" in line]
    assert evicted == [item.when for item in plan.items if item.what.startswith("pod")]
    assert set(evicted) == {"while targets drain", "once drained", "last"}


def test_a_plan_looks_past_what_holds_the_node():
    world = World(nodes=1, apps=[vault(), App("pair", 2)])
    (crowded,) = world.in_service()
    world.launch()
    world.settle()
    world.run(3)
    plan = planning.lay_out(Process(world).services, termination_of(world, crowded))

    def notes(app):
        return sorted(item.note for item in plan.items if item.what.startswith(f"pod shop/{app}"))

    assert plan.holds == ["waiting for another healthy target in target group ingress"]
    assert notes("pair") == ["", "waiting for another pod of Deployment shop/pair to serve"]
    assert notes("vault") == ["waiting for PodDisruptionBudget shop/vault: needs 1 healthy, has 1"]


def test_plan_and_status_say_which_jobs_finish_and_what_is_lost():
    asks = {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}
    scratch = {"volumes": [{"name": "scratch", "emptyDir": {}}]}
    world = World(
        nodes=1,
        apps=[Job("backup", metadata=asks), Job("report", spec=scratch)],
        wait_for_jobs="annotated",
    )
    (leaving,) = world.in_service()
    world.launch()
    world.settle()
    world.run(3)
    outside = Process(world).services
    plan = planning.lay_out(outside, termination_of(world, leaving))

    (backup,) = [item for item in plan.items if "backup" in item.what]
    assert backup.note == "is left to finish, up to the drain timeout"
    about_jobs = [
        text.split(" ", 2)[2] for text in plan.warnings if "report" in text or "backup" in text
    ]
    assert about_jobs == [
        "of Job shop/report is cut short",
        "loses the data in its emptyDir scratch",
    ]

    world.terminate(leaving)
    world.run(200)
    (action,) = overview.timeline(outside, leaving)["actions"]
    assert action["reason"] == f"waiting for {backup.what} to finish"


def test_a_plan_adds_up_the_turns_of_the_drain_order():
    def planned(*numbers):
        apps = [
            App(f"app{n}", 3, metadata={"annotations": {DRAIN_ORDER_ANNOTATION: str(n)}})
            for n in numbers
        ]
        world = World(apps=apps)
        return planning.lay_out(
            Process(world).services, termination_of(world, world.in_service()[0])
        )

    plan = planned(20, 10)

    assert [item.note for item in plan.items[-2:]] == ["drain order 10", "drain order 20"]
    assert plan.most_seconds == planned(10).most_seconds + 30


def test_a_plan_and_the_drain_name_the_data_on_the_nodes_own_disk():
    world = World(apps=[StatefulSet("db", 3, has_volume=True)])
    leaving = world.instance_of(node := world.cluster.pods["db-0"]["spec"]["nodeName"])
    pinned = {"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}
    world.cluster.storage.volumes["db-0"]["spec"] |= {
        "local": {"path": "/mnt/nvme"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [pinned]}]}},
    }

    plan = planning.lay_out(Process(world).services, termination_of(world, leaving))
    world.terminate(leaving)
    world.run(120)

    (loss,) = plan.losses
    assert (loss.subject, loss.blocks) == ("PersistentVolumeClaim shop/db-0", True)
    assert loss.text in world.action(leaving).reason
