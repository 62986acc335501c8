"""What goes on in a cluster that people use: autoscaling, rollouts, Spot and flapping pods."""

import math
from dataclasses import replace
from random import Random

from tests.simulation.manual import SPOT_SECONDS
from tests.simulation.pods import deleting
from tests.simulation.workloads import App, Rollout


def every(world, rng, seconds, act):
    """Calls `act` at uneven intervals, which are this long on average."""
    due_at = world.now + rng.uniform(0, seconds)

    def meddle():
        nonlocal due_at
        if world.now >= due_at:
            due_at = world.now + seconds * rng.uniform(0.5, 1.5)
            act()

    world.meddlers.append(meddle)


class Revisions:
    """A workload's ReplicaSets, with the newest last."""

    def __init__(self, world, name):
        self.cluster, self.sets = world.cluster, [world.cluster.apps[name]]
        self.replicas, self.sets[0].rollout = self.sets[0].replicas, self
        world.meddlers.append(self.reconcile)

    def reconcile(self):
        raise NotImplementedError

    def count_serving(self):
        return sum(self.cluster.count_serving(app.name) for app in self.sets)

    def release(self):
        first, revision = self.sets[0], f"r{len(self.sets)}"
        names = {"name": f"{first.name}.{revision}", "rollout_of": first.name}
        self.sets.append(replace(first, replicas=0, revision=revision, **names))
        self.cluster.add(self.sets[-1])


class RollingUpdate(Revisions):
    """A Deployment's default strategy: a quarter more pods, and a quarter fewer Ready ones."""

    def reconcile(self):
        cluster, (*old, new) = self.cluster, self.sets
        most, fewest = math.ceil(1.25 * self.replicas), math.ceil(0.75 * self.replicas)
        others = sum(app.replicas for app in old)
        new.replicas = max(new.replicas, min(self.replicas, most - others))
        spare = others + cluster.count_serving(new.name) - fewest
        for app in old:
            unready = max(0, app.replicas - cluster.count_serving(app.name))
            fewer = min(app.replicas, spare, unready + max(0, self.count_serving() - fewest))
            if fewer > 0:
                cluster.scale(app.name, app.replicas - fewer)
                spare -= fewer


class Canary(Revisions):
    """Each step moves a quarter of the pods. The stable ones go once the canary's are Ready."""

    def step(self):
        if not any(app.replicas for app in self.sets[:-1]):
            self.release()
        canary = self.sets[-1]
        canary.replicas = min(self.replicas, canary.replicas + math.ceil(self.replicas / 4))

    def reconcile(self):
        *stable, canary = self.sets
        if stable and self.cluster.count_serving(canary.name) >= canary.replicas:
            self.cluster.scale(stable[-1].name, self.replicas - canary.replicas)


def autoscale(world, rng, name, sizes):
    every(world, rng, 200, lambda: world.cluster.scale(name, rng.choice(sizes)))


def reclaim_spot(world, rng, seconds):
    """About this often, EC2 warns a node in service. It takes the node two minutes later."""
    warned = []

    def warn():
        if candidates := [i for i in world.in_service() if world.ec2.instances[i] not in warned]:
            warned.append(instance := world.ec2.instances[rng.choice(candidates)])
            instance.is_spot = True
            world.publish(world.ec2.warn_of_interruption(instance.id))

    def reclaim():
        for instance in warned:
            if world.now >= instance.marked_at + SPOT_SECONDS:
                world.ec2.power(instance.id, "terminated")

    every(world, rng, seconds, warn)
    world.meddlers.append(reclaim)


def flap(world, name, *, up, down):
    """The workload's newest pod is Ready and unready by turns, on whichever node it runs."""
    app, began_at = world.cluster.apps[name], world.now

    def fails(pod):
        staying = [other for other in world.cluster.pods_of(name) if not deleting(other)]
        is_newest = bool(staying) and pod is staying[-1]
        return is_newest and (world.now - began_at) % (up + down) >= up

    app.fails, app.fails_once_ready = fails, True


def living_apps():
    return [
        App("autoscaled", 4, start_seconds=20),
        App("consumer", 2),
        App("rolling", 4, start_seconds=20),
        Rollout("canary", 4, start_seconds=30),
        App("flapping", 2),
    ]


def bring_to_life(world):
    """The world has to have the `living_apps`."""
    rng = Random(world.rng.random())
    autoscale(world, rng, "autoscaled", range(2, 8))
    autoscale(world, rng, "consumer", (0, 2))
    every(world, rng, 400, RollingUpdate(world, "rolling").release)
    every(world, rng, 240, Canary(world, "canary").step)
    reclaim_spot(world, rng, 900)
    flap(world, "flapping", up=60, down=120)
