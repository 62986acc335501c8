"""Set-ups that the tests of cut-offs share."""

from tests.simulation.pods import address_of
from tests.simulation.workers import Mishap
from tests.simulation.workloads import App
from tests.simulation.world import World

PREPARED = App("ingress", 2, pre_stop_seconds=5)


def api(replicas=3, **fields):
    return App("api", replicas, stop_seconds=0, **fields)


def behind_ip_targets(app, nodes=3, kind="alb", lag=17, **options):
    """Returns the world and the target group. Handover has to assume its propagation time."""
    options = {"propagation_seconds": None, "tick": 2} | options
    world = World(nodes, apps=[PREPARED, app], by_address=[app.name], **options)
    world.mesh.kind = world.ingress.kind = "alb"
    (group,) = world.groups_of(app.name)
    group.kind, group.lag, group.nlb_cross_zone = kind, lag, True
    world.run_until(lambda: len(world.healthy_in(group)) == len(world.cluster.pods_of(app.name)))
    return world, group


def is_out(world, group, pod):
    return all(target.deregistered_at for target in group.targets_of(address_of(pod)))


def first_pod(world, app="api"):
    """On the node that `leave` takes."""
    node = world.node_name(world.hosts_of(app)[0])
    return next(pod for pod in world.cluster.serving(app) if pod["spec"]["nodeName"] == node)


def kill_once_at(world, words):
    """The call takes effect, and its worker dies."""

    def mishap_for(what):
        return Mishap.KILL if words in what and not world.crashes else None

    world.mishap_for = mishap_for
