"""Short steps that the tests in virtual time share."""

from tests.simulation.workloads import RECREATE, App


def vault(replicas=1, **fields):
    """Its budget lets no pod go, and its strategy lets none surge."""
    return App("vault", replicas, min_available=replicas, strategy=RECREATE, **fields)


def put_on_first_node(world, app):
    """A refresh takes that node first. Returns its instance."""
    first = world.in_service()[0]
    world.cluster.move(world.cluster.serving(app)[0], world.node_name(first))
    return first


def shorten_hooks(world):
    """AWS then ends them after 5 hours, not 48 hours."""
    for hook in world.group.hooks.values():
        hook.heartbeat = 180
    world.table.items = {}  # It has cached their timeouts.
    world.restart_workers()


def leave(world, app):
    instance_id = world.hosts_of(app)[0]
    world.terminate(instance_id)
    world.run_until(lambda: world.action(instance_id))
    return instance_id


def duration(world, instance_id):
    return world.hook(instance_id).ended_at - world.hook(instance_id).started_at


def deregistrations(world, group):
    calls = (call for call in world.calls if call[2] == "DeregisterTargets")
    return [at for at, _, _, parameters in calls if parameters["TargetGroupArn"] == group.arn]


def launch(world, **image):
    """One more node, whose image differs from the others' in these ways."""
    before = dict(world.image)
    world.image |= image
    instance_id = world.launch()
    world.run_until(lambda: world.hook(instance_id))
    world.image = before
    return instance_id


def warned(world, *instance_ids):
    actions = (action for instance_id in instance_ids for action in world.actions(instance_id))
    return " ".join(text for action in actions for text in action.warnings)


def finish(world, *instance_ids, seconds=1800):
    """Runs until their present hooks have ended."""
    world.run_until(lambda: all(map(world.hook, instance_ids)))
    hooks = [world.hook(instance_id) for instance_id in instance_ids]
    world.run_until(lambda: all(hook.result for hook in hooks), seconds)


def watch(world, measure):
    """A list that gets the measure's value at every tick from now on."""
    values = []
    world.meddlers.append(lambda: values.append(measure()))
    return values


def take_down(world, group):
    """The application behind the target group fails on every node, until the result is called."""
    passes = world.passes_check

    def set_health(check, health):
        world.passes_check = check
        for target in group.targets.values():
            target.health, target.streak = health, 0

    set_health(
        lambda checked, target_id: checked is not group and passes(checked, target_id), "unhealthy"
    )
    return lambda: set_health(passes, "healthy")
