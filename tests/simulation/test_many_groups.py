"""What Handover asks of ELB, whose rate limits the whole account shares."""

import pytest

from handover.errors import RateLimited
from handover.model.action import Outcome
from handover_lab.aws.elb import Group
from tests.bench.counts import elb_calls
from tests.simulation.world import World


@pytest.mark.parametrize(("delay", "foreign"), [(30, 500), (300, 5)])
def test_the_calls_per_group_grow_with_neither_the_delay_nor_the_account(delay, foreign):
    assert elb_calls(delay, foreign) == elb_calls(30, 5) <= 4


def test_workers_share_their_readings_of_many_groups():
    world = World(nodes=12)
    for number in range(27):
        group = world.elb.add(Group(f"more-{number}", tags=world.mesh.tags, delay=30))
        world.controlled.append(group)
        for instance_id in world.in_service():
            world.elb.register(group, instance_id)
    world.run(4)
    leaving, started = world.in_service()[:9], world.now
    world.terminate(*leaving)
    world.settle()

    reads = sum(operation == "DescribeTargetHealth" for _, _, operation, _ in world.calls)
    assert {world.action(instance_id).outcome for instance_id in leaving} == {Outcome.DRAINED}
    assert reads <= 30 + 3 * (world.now - started)


def test_an_old_reading_is_not_believed_even_if_the_rate_limit_allows_no_other():
    world = World()
    balancers, ids = world._sweeper.services.balancers, [world.web.id]
    balancers.read(ids)
    world.now += 0.1
    balancers._reads.burst = 0
    balancers._reads._in_hand = 0

    assert balancers.read(ids)[world.web.id].read_at < world.now
    with pytest.raises(RateLimited, match="fresh reading"):
        balancers.read(ids, since=world.now)
