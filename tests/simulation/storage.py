"""Claims, volumes and the attach-detach controller. Each takes its name from the pod it is for."""

from tests.simulation.listing import Shelf
from tests.simulation.workloads import NAMESPACE

DRIVER = "ebs.csi.aws.com"


class Storage:
    def __init__(self, clock):
        self.clock = clock
        self.claims, self.volumes, self.attachments = Shelf(), Shelf(), Shelf()
        self.listed_while_detaching = True
        self._detaching = {}  # by attachment: when it is over, and what is left to do then

    def provide(self, name):
        self.claims[name] = {
            "metadata": {"name": name, "namespace": NAMESPACE},
            "spec": {"accessModes": ["ReadWriteOnce"], "volumeName": name},
        }
        self.volumes[name] = {
            "metadata": {"name": name},
            "spec": {
                "csi": {"driver": DRIVER, "volumeHandle": name},
                "claimRef": {"name": name, "namespace": NAMESPACE},
            },
        }

    def attach(self, name, node):
        if _attachment(name) in self.attachments:
            return
        node["status"]["volumesAttached"].append({"name": name})
        self.attachments[_attachment(name)] = {
            "metadata": {"name": _attachment(name)},
            "spec": {
                "attacher": DRIVER,
                "nodeName": node["metadata"]["name"],
                "source": {"persistentVolumeName": name},
            },
            "status": {"attached": True},
        }

    def detach(self, name, node, seconds):
        """The Node stops listing the volume at once. Only its VolumeAttachment tells the truth."""

        def unlist():
            status = node["status"]
            status["volumesAttached"] = [v for v in status["volumesAttached"] if v["name"] != name]

        if attachment := self.attachments.get(_attachment(name)):
            attachment["metadata"]["deletionTimestamp"] = self.clock()
            self._detaching[_attachment(name)] = self.clock() + seconds, unlist
            if not self.listed_while_detaching:
                unlist()

    def attached_to(self, node_name):
        specs = (attachment["spec"] for attachment in self.attachments.values())
        return [s["source"]["persistentVolumeName"] for s in specs if s["nodeName"] == node_name]

    def tick(self):
        for name, (over_at, unlist) in list(self._detaching.items()):
            if over_at <= self.clock():
                unlist()
                del self._detaching[name], self.attachments[name]


def _attachment(volume):
    return f"csi-{volume}"
