"""Short steps that the tests in virtual time share."""

from tests.simulation.workloads import App


def vault():
    return App("vault", 1, min_available=1)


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
