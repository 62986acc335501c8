"""A list that takes longer than a step is read over several steps, and then reused."""

import pytest

from handover.errors import ClusterUnavailable, OutOfTime
from handover.fleet.cache import Cache
from handover.fleet.nodes import Nodes
from handover.kube.api import Answer
from handover.kube.cluster import Cluster
from handover.model.controllers import Controller
from handover.model.objects import Node
from handover.time_limit import TimeLimit

STEP_SECONDS = 42
TOKEN_SECONDS = 300


class SlowCluster:
    """One object to a page. Its continue tokens expire as the API server's do."""

    def __init__(self, pages, page_seconds=2):
        self.names = [f"object-{n}" for n in range(pages)]
        self.page_seconds, self.now, self.requests, self.errors = page_seconds, 1000, 0, {}
        self.limit = TimeLimit(None, self, lambda: self.now)
        self.cluster, self.memo = Cluster(self.limit), Cache(None, lambda: self.now)

    def request(self, method, path, query, body):
        self.now += self.page_seconds
        self.requests += 1
        if self.requests in self.errors:
            raise self.errors[self.requests]
        position, began_at = map(int, query.get("continue", f"0/{self.now}").split("/"))
        if self.now > began_at + TOKEN_SECONDS:
            return Answer(410, {"reason": "Expired"})
        token = f"{position + 1}/{began_at}" if position + 1 < len(self.names) else ""
        items = [{"metadata": {"name": self.names[position]}}]
        return Answer(200, {"items": items, "metadata": {"continue": token}})

    def step(self, read, seconds=STEP_SECONDS):
        with self.limit.until(self.now + seconds):
            return [each.name for each in read(self.cluster)]

    def interrupt(self, read, seconds=STEP_SECONDS):
        with pytest.raises(OutOfTime):
            self.step(read, seconds)

    def current_services(self, cluster):
        return self.memo.local("services", self.now, cluster.services)


@pytest.mark.parametrize(
    "read",
    [
        Cluster.services,
        Cluster.bindings,
        lambda cluster: cluster.each(Controller, "daemonsets"),
        lambda cluster: cluster.each(Node, "nodes"),
    ],
)
def test_a_list_goes_on_where_the_last_step_left_it(read):
    slow = SlowCluster(pages=50)
    slow.interrupt(read)
    slow.interrupt(read, seconds=-1)
    slow.interrupt(read)

    assert (slow.step(read), slow.requests) == (slow.names, 50)
    slow.interrupt(read)  # A finished list is read anew.


def test_a_list_whose_token_has_expired_begins_again():
    slow = SlowCluster(pages=20)
    slow.interrupt(Cluster.services, seconds=10)
    slow.now += TOKEN_SECONDS
    slow.names[0] = "new"

    assert slow.step(Cluster.services) == slow.names


@pytest.mark.parametrize(("code", "requests"), [("429", 11), ("503", 15)])
def test_a_list_outlasts_throttling_but_not_an_outage(code, requests):
    slow = SlowCluster(pages=10)
    slow.errors[5] = ClusterUnavailable("not now", code)
    with pytest.raises(ClusterUnavailable):
        slow.step(slow.current_services)

    assert (slow.step(slow.current_services), slow.requests) == (slow.names, requests)


def test_a_list_with_a_selector_is_never_resumed():
    slow = SlowCluster(pages=30)
    for _ in range(2):
        slow.interrupt(lambda cluster: cluster.each(Node, "nodes", labelSelector="a=b"))


def test_a_slow_list_is_reused_for_five_times_as_long_as_it_took():
    slow = SlowCluster(pages=25)
    began_at = slow.now
    slow.interrupt(slow.current_services)
    slow.step(slow.current_services)

    slow.now = began_at + 5 * 50
    assert (slow.step(slow.current_services), slow.requests) == (slow.names, 25)
    slow.now += 1
    slow.interrupt(slow.current_services)


def test_a_node_is_not_reused_for_longer_because_one_answer_was_slow():
    slow = SlowCluster(pages=1, page_seconds=15)
    nodes, listed = Nodes(slow.cluster, slow.memo), slow.request
    slow.request = lambda *_: Answer(200, listed("GET", "", {}, None).body["items"][0])
    nodes.named("object-0")
    nodes.named("object-0")

    assert slow.requests == 2


def test_a_quick_list_is_as_new_as_its_caller_asks():
    slow = SlowCluster(pages=2)
    slow.step(slow.current_services)
    slow.names[0] = "new"

    assert slow.step(slow.current_services) == slow.names


def test_old_pages_of_a_quick_list_do_not_pass_for_new():
    slow = SlowCluster(pages=3)
    slow.interrupt(slow.current_services, seconds=1)
    slow.now += 200
    slow.names[0] = "new"

    assert slow.step(slow.current_services) == slow.names


def test_nodes_are_not_missed_when_a_paused_list_is_too_old_to_use():
    slow = SlowCluster(pages=3)

    def read(cluster):
        return Nodes(cluster, slow.memo).by_instance(slow.now).values()

    slow.interrupt(read, seconds=1)
    slow.now += 200

    assert slow.step(read) == slow.names[-1:]  # None of them has an instance, so the last is kept.
