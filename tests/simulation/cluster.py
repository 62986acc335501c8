"""An in-memory Kubernetes for virtual time: its API, a scheduler, controllers and kubelets."""

import itertools
import random
from collections import defaultdict
from urllib.parse import unquote

from handover.kube.api import Answer
from tests.simulation.listing import Shelf, page_of, required_value
from tests.simulation.scheduler import Scheduler
from tests.simulation.workloads import REVISION, DaemonSet

NOT_FOUND = Answer(404, {"reason": "NotFound", "message": "not found"})


class Pod(dict):
    """A manifest that is indexed. Alter it by `set_ready`, `Cluster.change` or `Cluster.move`."""

    __slots__ = ("reindex",)


def ready(manifest):
    return manifest["status"]["conditions"][0]["status"] == "True"


def set_ready(manifest, status):
    manifest["status"]["conditions"] = [{"type": "Ready", "status": str(status)}]
    if isinstance(manifest, Pod):
        manifest.reindex(manifest)


def deleting(pod):
    return "deletionTimestamp" in pod["metadata"]


def app_of(pod):
    return pod["metadata"]["labels"]["app"]


def merge(target, patch):
    for key, value in patch.items():
        if value is None:
            target.pop(key, None)
        elif isinstance(value, dict):
            merge(target.setdefault(key, {}), value)
        else:
            target[key] = value


class Cluster:
    def __init__(self, clock, seed=0):
        self.clock, self.rng = clock, random.Random(seed)
        self.apps = {}
        self.nodes = Shelf()
        self.pods = Shelf()
        self.capacity = None  # pods to a node, not counting those of DaemonSets
        self.removals = 0  # pods that were evicted or deleted through the API
        self.leases = {}
        self.events = []
        self.lists = {"services": [], "daemonsets": [], "targetgroupbindings": []}
        self.detach_seconds = 10
        self._detaching = []
        self._numbers = itertools.count(1)
        self._daemon_sets = []
        # Indexes of pods, each by the pod's name.
        self._on_node, self._of_app = defaultdict(dict), defaultdict(Shelf)
        self._owned, self._serving = defaultdict(dict), defaultdict(dict)
        self._movable = defaultdict(dict)  # by node, like the first
        self._unscheduled, self._changing = self._on_node[""], {}

    def add(self, *apps):
        self.apps |= {app.name: app for app in apps}
        self._daemon_sets = [app for app in self.apps.values() if isinstance(app, DaemonSet)]

    def join(self, name, instance_id, labels, zone):
        """A Node that is already there keeps its marks, and its stale status."""
        fresh = {
            "metadata": {"name": name, "labels": dict(labels), "resourceVersion": "0"},
            "spec": {"providerID": f"aws:///{zone}/{instance_id}"},
            "status": {"conditions": [{"type": "Ready", "status": "False"}], "volumesAttached": []},
        }
        if keys := [found.removes_taint for found in self.daemon_sets() if found.removes_taint]:
            fresh["spec"]["taints"] = [{"key": key, "effect": "NoSchedule"} for key in keys]
        if name not in self.nodes:
            self.nodes[name] = fresh

    def change(self, manifest, patch):
        merge(manifest, patch)
        manifest["metadata"]["resourceVersion"] = str(next(self._numbers))
        if isinstance(manifest, Pod):
            self._index(manifest)

    def move(self, pod, node_name):
        name = pod["metadata"]["name"]
        self._unbind(pod)
        self._on_node[node_name][name] = pod
        if not isinstance(self.apps[app_of(pod)], DaemonSet):
            self._movable[node_name][name] = pod
        pod["spec"]["nodeName"], pod["status"]["phase"] = node_name, "Running"
        self._index(pod)

    def remove_node(self, name):
        if name in self.nodes:
            del self.nodes[name]
        for pod in self.pods_on(name):
            self._remove(pod)

    def pods_on(self, node):
        return list(self._on_node[node].values())

    def pods_of(self, app):
        return list(self._of_app[app].values())

    def movable_pods_on(self, node):
        return list(self._movable[node].values())

    def load(self, node):
        return len(self._movable[node])

    def daemon_sets(self):
        return self._daemon_sets

    def serving(self, app):
        return list(self._serving[app].values())

    def count_serving(self, app):
        return len(self._serving[app])

    def tick(self):
        now = self.clock()
        for app in self.apps.values():
            if app.replicas > len(self._owned[app.name]):
                for _ in range(app.replicas - len(self._owned[app.name])):
                    self._create(app)
        for daemon_set in self.daemon_sets():
            self._run_everywhere(daemon_set)
        for pod in list(self._changing.values()):
            self._run(pod, now)
        self._schedule()
        for _, node, name in (entry for entry in self._detaching if entry[0] <= now):
            status = node["status"]
            status["volumesAttached"] = [v for v in status["volumesAttached"] if v["name"] != name]
        self._detaching = [entry for entry in self._detaching if entry[0] > now]

    def request(self, method, path, query, body):
        resource, name, action = self.target_of(path)
        if resource == "events":
            self.events.append(body)
            return Answer(201, body)
        if not name:
            return self._list(resource, query)
        found = self._get(resource, name)
        if found is None:
            return NOT_FOUND
        if method == "PATCH":
            if body["metadata"]["resourceVersion"] != found["metadata"]["resourceVersion"]:
                return Answer(409, {"reason": "Conflict"})
            self.change(found, body)
        elif action == "eviction":
            return self._evict(found, body["deleteOptions"])
        elif method == "DELETE":
            self._delete(found, body["gracePeriodSeconds"])
        return Answer(200, found)

    @staticmethod
    def target_of(path):
        parts = path.split("/")[3 if path.startswith("/api/") else 4 :]
        parts = parts[2:] if parts[0] == "namespaces" else parts
        return tuple(map(unquote, [*parts, "", ""][:3]))

    def _get(self, resource, name):
        if resource == "deployments":
            return self.apps[name].manifest() if name in self.apps else None
        if resource == "replicasets":
            app = self.apps.get(name.removesuffix(f"-{REVISION}"))
            return app.replica_set() if app and app.owner_name == name else None
        return {"nodes": self.nodes, "pods": self.pods, "leases": self.leases}.get(
            resource, {}
        ).get(name)

    def _list(self, resource, query):
        found = self.lists.get(resource)
        if resource == "daemonsets":
            found = [*found, *(daemon_set.manifest() for daemon_set in self.daemon_sets())]
        elif resource == "pods":
            if node := required_value(query.get("fieldSelector", ""), "spec.nodeName"):
                found = self.pods_on(node)
            elif app := required_value(query.get("labelSelector", ""), "app"):
                found = self._of_app[app]
        return Answer(200, page_of(getattr(self, resource) if found is None else found, query))

    def _evict(self, pod, options):
        app = self.apps[app_of(pod)]
        healthy = self.count_serving(app.name)
        if ready(pod) and not deleting(pod) and healthy <= app.min_available:
            counts = f"needs {app.min_available} healthy pods and has {healthy} currently"
            cause = {
                "reason": "DisruptionBudget",
                "message": f"The disruption budget {app.name} {counts}",
            }
            return Answer(429, {"details": {"causes": [cause]}})
        if not options.get("dryRun"):
            self._delete(pod, pod["spec"].get("terminationGracePeriodSeconds", 30))
        return Answer(201, {})

    def _delete(self, pod, grace):
        if not deleting(pod):
            now = self.clock()
            self.removals += 1
            deletion = {"deletionTimestamp": now + grace, "deletionGracePeriodSeconds": grace}
            self.change(pod, {"metadata": deletion})
            pod["stops_at"] = now + min(grace, self.apps[app_of(pod)].stop_seconds)

    def _create(self, app):
        pod = Pod(app.pod(next(self._numbers), self.clock()))
        merge(pod["metadata"], app.metadata)
        name, pod.reindex = pod["metadata"]["name"], self._index
        self.pods[name] = self._of_app[app.name][name] = self._unscheduled[name] = pod
        self._index(pod)
        return pod

    def _index(self, pod):
        name, app, stays = pod["metadata"]["name"], self.apps[app_of(pod)], not deleting(pod)
        exists, serves = name in self.pods, stays and ready(pod)
        for index, belongs in (
            (self._owned[app.name], stays and app.revision_label in pod["metadata"]["labels"]),
            (self._serving[app.name], serves),
            (self._changing, pod["spec"]["nodeName"] and not serves),
        ):
            if exists and belongs:
                index[name] = pod
            else:
                index.pop(name, None)

    def _remove(self, pod):
        name = pod["metadata"]["name"]
        del self.pods[name], self._of_app[app_of(pod)][name]
        self._unbind(pod)
        self._index(pod)

    def _unbind(self, pod):
        for by_node in (self._on_node, self._movable):
            by_node[pod["spec"]["nodeName"]].pop(pod["metadata"]["name"], None)

    def _run(self, pod, now):
        """What the kubelet does for a pod that is starting or stopping."""
        name, node = pod["metadata"]["name"], self.nodes[pod["spec"]["nodeName"]]
        if node["status"]["conditions"][0]["status"] == "Unknown":
            return
        has_volume = self.apps[app_of(pod)].has_volume
        if deleting(pod):
            if now >= pod["stops_at"] and not pod["metadata"].get("finalizers"):
                self._remove(pod)
                if has_volume:
                    self._detaching.append((now + self.detach_seconds, node, name))
        elif now >= pod["starts_at"]:
            set_ready(pod, True)
            if has_volume:
                node["status"]["volumesAttached"].append({"name": name})

    def _bind(self, pod, app, node_name):
        self.move(pod, node_name)
        pod["starts_at"] = self.clock() + app.start_seconds

    def _run_everywhere(self, daemon_set):
        pods = {pod["spec"]["nodeName"]: pod for pod in self._owned[daemon_set.name].values()}
        for name, node in self.nodes.items():
            pod, taints = pods.get(name), node["spec"].get("taints")
            if pod is None:
                if ready(node) and daemon_set.tolerates(node):
                    self._bind(self._create(daemon_set), daemon_set, name)
            elif taints and self.clock() >= pod["starts_at"] + daemon_set.taint_seconds:
                kept = [taint for taint in taints if taint["key"] != daemon_set.removes_taint]
                if kept != taints:
                    self.change(node, {"spec": {"taints": kept}})

    def _schedule(self):
        if not self._unscheduled:
            return
        nodes = self.nodes.items()
        scheduler = Scheduler(
            self, [name for name, n in nodes if ready(n) and not n["spec"].get("unschedulable")]
        )
        if scheduler.has_room or any(app.pinned_to for app in self.apps.values()):
            for pod in self.pods_on(""):
                app = self.apps[app_of(pod)]
                if node_name := scheduler.place(app):
                    self._bind(pod, app, node_name)
