"""The small world, with zones, more Auto Scaling groups, or another first image."""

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


class Mixed(Layout):
    """Three zones, and two instance types. `is_zonal` gives each zone a group of its own."""

    TYPES = ("m6i.large", "m7i.large")

    def __init__(self, *arguments, is_zonal=False, **options):
        self._is_zonal = is_zonal
        super().__init__(*arguments, zones=len(ZONES), **options)

    def has_room(self):
        return World.has_room(self)

    def _group_names(self):
        return [f"workers-{zone}" for zone in ZONES] if self._is_zonal else ["workers"]

    def _make_groups(self, nodes):
        if not self._is_zonal:
            return super()._make_groups(nodes)
        return [
            AutoScalingGroup(name, nodes // len(ZONES), zones=(zone,), **GROUP_TIMING)
            for name, zone in zip(self._group_names(), ZONES, strict=True)
        ]

    def _add_workloads(self, apps):
        super()._add_workloads(apps)
        for group in self.groups[1:]:
            group.attached.append(self.web.id)

    def _labels_for(self, instance):
        kind = self.TYPES[instance.number % len(self.TYPES)]
        return super()._labels_for(instance) | {TYPE_LABEL: kind, "pool": "workers"}
