"""Claims, volumes and the attach-detach controller. Each takes its name from the pod it is for."""

import hashlib

from tests.simulation.listing import ObjectIndex
from tests.simulation.workloads import HOSTNAME_LABEL, NAMESPACE

DRIVER = "ebs.csi.aws.com"
EBS_CLASS, LOCAL_CLASS = "gp3", "local-disks"


class Storage:
    def __init__(self, clock):
        self.clock = clock
        self.claims, self.volumes, self.attachments = ObjectIndex(), ObjectIndex(), ObjectIndex()
        self.classes = {name: {"metadata": {"name": name}} for name in (EBS_CLASS, LOCAL_CLASS)}
        self.homes = {}  # This holds the label, and its value, that each volume needs of a node.
        self._detaching = {}  # This holds when each attachment will be gone.

    def provide(self, name, claim):
        if name in self.homes:
            return
        self.claims[claim] = {
            "metadata": {"name": claim, "namespace": NAMESPACE, "uid": f"claim-{name}"},
            "spec": {
                "accessModes": ["ReadWriteOnce"],
                "storageClassName": EBS_CLASS,
                "volumeName": name,
            },
            "status": {"phase": "Bound"},
        }
        self.volumes[name] = {
            "metadata": {"name": name},
            "spec": {
                "csi": {"driver": DRIVER, "volumeHandle": name},
                "claimRef": {"name": claim, "namespace": NAMESPACE},
                "storageClassName": EBS_CLASS,
            },
            "status": {"phase": "Bound"},
        }

    def tie(self, name, node, label):
        """As with WaitForFirstConsumer, the volume is made where its pod first runs."""
        if name in self.homes:
            return
        value, spec = node["metadata"]["labels"][label], self.volumes[name]["spec"]
        self.homes[name] = label, value
        rule = {"key": label, "operator": "In", "values": [value]}
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}}
        if label == HOSTNAME_LABEL:
            del spec["csi"]
            spec |= {"local": {"path": f"/mnt/disks/{name}"}, "storageClassName": LOCAL_CLASS}
            self.claim_of(name)["spec"]["storageClassName"] = LOCAL_CLASS

    def offer_disk(self, node):
        """As the local static provisioner does. Nothing has claimed the disk."""
        name = f"disk-{node['metadata']['name']}"
        self.provide(name, name)
        self.tie(name, node, HOSTNAME_LABEL)
        self.volumes[name]["status"]["phase"] = "Available"
        del self.claims[name], self.volumes[name]["spec"]["claimRef"]

    def discard(self, name):
        """Its owner deletes the claim, and the volume goes with it."""
        del self.claims[self.claim_of(name)["metadata"]["name"]]
        del self.volumes[name], self.homes[name]

    def claim_of(self, name):
        return self.claims.get(self.volumes[name]["spec"].get("claimRef", {}).get("name"))

    def claimed_on(self, node_name):
        home = HOSTNAME_LABEL, node_name
        return [name for name, its in self.homes.items() if its == home and self.claim_of(name)]

    def attach(self, name, node):
        if "csi" not in self.volumes[name]["spec"] or _attachment(name, node) in self.attachments:
            return
        node["status"]["volumesAttached"].append({"name": _listed(name)})
        self.attachments[_attachment(name, node)] = {
            "metadata": {"name": _attachment(name, node)},
            "spec": {
                "attacher": DRIVER,
                "nodeName": node["metadata"]["name"],
                "source": {"persistentVolumeName": name},
            },
            "status": {"attached": True},
        }

    def detach(self, name, node, seconds):
        """The Node stops listing the volume at once. Only its VolumeAttachment tells the truth."""
        status = node["status"]
        status["volumesAttached"] = [
            v for v in status["volumesAttached"] if v["name"] != _listed(name)
        ]
        if attachment := self.attachments.get(_attachment(name, node)):
            attachment["metadata"]["deletionTimestamp"] = self.clock()
            self._detaching[_attachment(name, node)] = self.clock() + seconds

    def attached_to(self, node_name):
        specs = (attachment["spec"] for attachment in self.attachments.values())
        return [s["source"]["persistentVolumeName"] for s in specs if s["nodeName"] == node_name]

    def tick(self):
        for name, over_at in list(self._detaching.items()):
            if over_at <= self.clock():
                del self._detaching[name], self.attachments[name]


def _listed(handle):
    return f"kubernetes.io/csi/{DRIVER}^{handle}"


def _attachment(handle, node):
    """As the attach-detach controller names it."""
    return (
        "csi-" + hashlib.sha256(f"{handle}{DRIVER}{node['metadata']['name']}".encode()).hexdigest()
    )
