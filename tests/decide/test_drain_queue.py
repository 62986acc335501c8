"""Who a leaving node may count on."""

from itertools import permutations

from greenlet import getcurrent, greenlet

from handover.model.drain_queue import QueuePosition, ahead_of
from handover.store import State
from tests.decide.builders import table


def place(name, rank, hurried=False):
    return QueuePosition(
        instance_id=name, node=f"node-of-{name}", rank=rank, hurried=hurried, expires_at=1
    )


@table(
    "own, other, is_counted_on",
    {
        "one behind can be counted on": (place("a", 1), place("b", 2), True),
        "one ahead cannot": (place("b", 2), place("a", 1), False),
        "of equal ranks the later id is behind": (place("a", 1), place("b", 1), True),
        "and the earlier ahead": (place("b", 1), place("a", 1), False),
        "one that is still drawing its rank cannot": (place("a", 1), place("b", None), False),
        "nor can any by one with no rank": (place("a", None), place("b", 2), False),
        "one in a hurry will keep nothing": (place("a", 1), place("b", 2, True), False),
        "except for another in a hurry": (place("a", 1, True), place("b", 2, True), True),
    },
)
def test_counting_on_another_leaving_node(own, other, is_counted_on):
    ahead = ahead_of(own.instance_id, [own, other])

    assert ahead.instances == (set() if is_counted_on else {other.instance_id})
    assert ahead.nodes == (set() if is_counted_on else {other.node})


def test_however_two_nodes_interleave_they_never_both_count_on_each_other():
    class PausingTable:
        def __init__(self):
            self.items = {}

        def clock(self):
            return 0

        def overwrite(self, item):
            getcurrent().parent.switch()
            self.items[item.sk] = item

        def newest_first(self, pk, page=0):
            getcurrent().parent.switch()
            return list(self.items.values())

    def leave(name, claims, ahead):
        claims.enqueue(place(name, None))
        ahead[name] = ahead_of(name, claims.drain_queue.all().values()).instances

    for order in set(permutations("aaaabbbb")):
        claims, ahead = State(table := PausingTable()), {}
        nodes = {name: greenlet(leave) for name in "ab"}
        for name in nodes:
            nodes[name].switch(name, claims, ahead)
        for name in order:
            nodes[name].switch()

        assert ahead["a"] or ahead["b"], order
        line = [QueuePosition.model_validate_json(item.body) for item in table.items.values()]
        assert sorted(len(ahead_of(name, line).instances) for name in "ab") == [0, 1], "one can go"
