"""The small world, with zones, a second Auto Scaling group, or another first image."""

from handover_lab.aws.basics import REGION
from handover_lab.aws.groups import AutoScalingGroup
from tests.simulation.scheduler import ZONE_LABEL
from tests.simulation.workloads import GPU, TYPE_LABEL
from tests.simulation.world import GROUP_TIMING, World

ZONES = tuple(f"{REGION}{letter}" for letter in "abc")


class Layout(World):
    """The nodes of the group `gpu` are tainted, so that ordinary pods cannot run there."""

    def __init__(self, nodes=3, *arguments, zones=1, gpus=None, image=None, tick=2, **options):
        self._zones, self._gpus, self._image = ZONES[:zones], gpus, image or {}
        super().__init__(nodes, *arguments, tick=tick, **options)

    def has_room(self):
        return bool(self.group.desired)

    def zone_of(self, instance_id):
        return self.ec2.instances[instance_id].zone

    def _first_image(self):
        return super()._first_image() | self._image

    def _group_names(self):
        return ["workers"] if self._gpus is None else ["workers", "gpu"]

    def _make_groups(self, nodes):
        return [
            AutoScalingGroup(name, size, zones=self._zones, **GROUP_TIMING)
            for name, size in zip(self._group_names(), (nodes, self._gpus), strict=False)
        ]

    def _labels_for(self, instance):
        pool = self.group_of(instance.id).name
        place = {ZONE_LABEL: instance.zone, TYPE_LABEL: f"{pool}.large", "pool": pool}
        return place | super()._labels_for(instance)

    def _taints_for(self, instance):
        is_gpu = self.group_of(instance.id).name == "gpu"
        taints = super()._taints_for(instance)
        return (*taints, GPU) if is_gpu else taints
