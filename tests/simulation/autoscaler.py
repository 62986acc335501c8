"""An autoscaler, such as Karpenter, whose nodes are in none of the Auto Scaling groups."""

from tests.simulation.pods import app_of


class Autoscaler:
    """It launches one node at a time, and only for a pod that is Pending."""

    def __init__(self, world, boot_seconds=90, **image):
        self.world, self.boot_seconds = world, boot_seconds
        self.image = world.image | image
        self.instance_ids = []
        self._due_at = None
        world.autoscaler = self
        world.meddlers.append(self.tick)

    def serves(self, app):
        taints = [{"key": key} for key in self.image["taints"]]
        return app.fits({"metadata": {"labels": self.image["labels"]}, "spec": {"taints": taints}})

    def tick(self):
        world, cluster = self.world, self.world.cluster
        if self._due_at is None:
            pending = (pod for pod in cluster.pods_on("") if "meant_for" not in pod)
            is_needed = any(self.serves(cluster.apps[app_of(pod)]) for pod in pending)
            # The scheduler has yet to try a node that turned Ready in this tick.
            is_tried = all(cluster.count_on(world.node_name(i)) for i in self.instance_ids)
            if is_needed and is_tried and world.booted.issuperset(self.instance_ids):
                self._due_at = world.now + self.boot_seconds
        elif world.now >= self._due_at:
            self._due_at, instance = None, world.ec2.create()
            self.instance_ids.append(instance.id)
            world.ec2.power(instance.id, "running")
