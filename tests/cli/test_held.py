"""`status` and `release`, on a node or a refresh that a loss has held up."""

from tests.cli.simulated import handover
from tests.cli.test_losses import cluster_of, held_by_a_bare_pod, host_of
from tests.simulation.workloads import BarePod


def test_status_names_what_holds_a_drain_and_how_long_it_can_wait():
    world, host = held_by_a_bare_pod()
    (shown,) = [a for a in handover(world, "status --json").json["actions"] if a["can_hold"]]

    assert shown["seconds_left"] > 3600
    assert "pod shop/shell" in shown["obstacle"]
    assert "to go on, delete it" in shown["obstacle"]
    for command in ("status", f"status {host}"):
        assert "can wait" in handover(world, command).out


def test_status_names_what_stopped_a_refresh():
    world = cluster_of(BarePod("shell"))
    world.refresh()
    world.run(600)
    text = " ".join(handover(world, "status").out.split())

    assert "pod shop/shell" in text
    assert "to go on, delete it" in text


def test_release_ends_a_retained_instance_only_by_name_and_after_asking():
    world = cluster_of(BarePod("shell"), on_drain_timeout="retain", tick=5)
    world.group.retains = True
    world.terminate(host := host_of(world, "shell"), shrink=False)
    world.run_until(lambda: world.member(host).is_retained and not world.action(host).is_open)
    desired = world.group.desired

    handover(world, "release --all --yes")
    declined = handover(world, f"release {host}", stdin="n\n")
    assert (declined.code, "pod shop/shell" in declined.err) == (2, True)
    assert world.member(host).is_retained

    world.down.add("cluster")
    released = handover(world, f"release {host} --yes")
    world.down.clear()
    assert (released.code, "could not be read" in released.err) == (0, True)
    world.run_until(lambda: host not in world.group.members)
    assert world.group.desired == desired
