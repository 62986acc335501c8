"""What must be left of a target group when a node is taken out of it."""

from tests.simulation.kubelet import CRASHES, Failure
from tests.simulation.manual import SURGE, terms
from tests.simulation.pods import deleting, is_orphan, own_condition, ready, works


def breaches(world, group, instance_id):
    """Each is a promise's number, and how taking the instance out now would break it."""
    is_healthy = "healthy" in world.elb.states(group, instance_id)
    if not (is_healthy and world.passes_check(group, instance_id)):
        return

    def stays(host):
        return host != instance_id and world.is_wanted(host) and world.passes_check(group, host)

    def seems_to_stay(host):
        """Its readiness flapped, and no reading of ELB can show yet that it was taken out."""
        # ELB's answers lag, and its rate limit allows the workers one reading in each poll.
        unseen = world.elb.read_lag + world.settings.poll_seconds
        # Behind a Local Service the other nodes are few, and one that is still unready shows it.
        shows = group.id in world.backends and not stays(host)
        is_recent = world.now <= world.flapped_at[host] + unseen
        return host != instance_id and is_recent and not shows and world.passes_check(group, host)

    app = world.cluster.apps.get(world.backends.get(group.id))
    flapped = set(filter(seems_to_stay, world.flapped_at))
    if not can_be_replaced(world, instance_id, app):
        return
    if not (app and app.replicas == 1):
        if not (flapped or any(map(stays, world.each_healthy(group)))):
            yield 4, f"the last healthy target of {group.name} was taken"
        elif app and not group.crosses_zones:
            zone = world.ec2.instances[instance_id].zone
            near = {i for i in world.booted - {instance_id} if world.ec2.instances[i].zone == zone}
            is_served = near & flapped or any(map(stays, near & world.healthy_in(group)))
            if not is_served and _can_be_served(world, app, instance_id, near):
                yield 4, f"the last healthy target of {group.name} in {zone} was taken"
    if app and app.min_available and app.replicas > 1:
        hosts = (world.instance_of(p["spec"]["nodeName"]) for p in world.cluster.serving(app.name))
        left = sum(stays(host) or _was_never_served(world, host) for host in hosts)
        if left < app.min_available:
            yield 5, f"{app.name} is down to {left} pods that get traffic"


def _was_never_served(world, instance_id):
    """Someone else keeps it out of the balancers, so Handover has not cut its pods off."""
    return "label" in world.promises.foreign_marks.get(world.node_name(instance_id), ())


def may_surge(world, app):
    """It is a Deployment that may run an extra pod, and whose owner has not said otherwise."""
    is_deployment = app.kind == "ReplicaSet" and app.parent_kind == "Deployment"
    is_allowed = _surge_wish(app) == "true" or (app.allows_extra_pod and not _surge_wish(app))
    is_wanted = app.replicas and world.settings.surge
    return bool(is_deployment and is_allowed and is_wanted and not app.has_volume)


def _surge_wish(app):
    return app.metadata.get("annotations", {}).get(SURGE)


def can_be_replaced(world, instance_id, app):
    """A node that has yet to take pods is awaited only so long, unless a sibling needs it too."""
    recovery = world.promises.recovery
    if app and world.autoscaler and world.autoscaler.serves(app):
        chance = terms(world, instance_id).autoscaler_wait
        if world.now < recovery.left_at(instance_id) + chance:
            return True
    if not world.has_room():
        return False
    patience = terms(world, instance_id).replacement_wait
    began = world.member(instance_id).since
    return (
        world.now < began + patience
        or (app and recovery.owes(app) and world.group_of(instance_id).refresh)
        or (app and any(not pod["spec"]["nodeName"] for pod in world.cluster.pods_of(app.name)))
        or any(
            ready(node) and not (node["spec"].get("unschedulable") or node["spec"].get("taints"))
            for node in world.cluster.nodes.values()
        )
    )


def may_lose_last_pod(world, instance_id, app, was_owed):
    """Its own presence keeps its sibling Pending, or its siblings were unready before we came."""
    recovery, cluster = world.promises.recovery, world.cluster
    given = terms(world, instance_id)
    # Where losses are accepted, a single replica gets only so long for its surge.
    is_over = world.now >= recovery.left_at(instance_id) + given.replacement_wait
    if app.replicas == 1 and given.accepts_losses and is_over:
        return True
    siblings = [pod for pod in cluster.pods_of(app.name) if not (works(pod) or deleting(pod))]
    if app.follows_itself and any(not pod["spec"]["nodeName"] for pod in siblings):
        return True
    if not siblings or was_owed:
        return False
    if any(cluster.failure(pod) in (*CRASHES, Failure.PULL) for pod in siblings):
        return is_over
    changed_at = max(own_condition(pod)["lastTransitionTime"] for pod in siblings)
    return world.now >= changed_at + recovery.shortest_timeout(instance_id)


def _can_be_served(world, app, instance_id, near):
    """A node of the zone stays, and could get a pod: one that moves there, or a surged one."""
    in_service = near.intersection(world.in_service())
    staying = set(filter(world.is_wanted, in_service))
    pods = [pod for pod in world.cluster.pods_of(app.name) if not deleting(pod)]
    # A surged pod has no owner, so nothing starts when it goes.
    surged = list(filter(is_orphan, pods))
    hosts = {pod["spec"]["nodeName"] for pod in pods if pod not in surged}
    has_surged = any(pod["spec"]["nodeName"] == world.node_name(instance_id) for pod in surged)
    surges = _surge_wish(app) and may_surge(world, app)
    hopes = map(
        world.node_name, staying | {i for i in near - in_service if not _was_never_served(world, i)}
    )
    return staying and ((surges and not has_surged) or not hosts.isdisjoint(hopes))
