"""An in-memory Kubernetes for virtual time: its API, a scheduler, controllers and kubelets."""

import itertools
from urllib.parse import unquote

from handover.kube.api import Answer
from tests.simulation.workloads import DaemonSet

NOT_FOUND = Answer(404, {"reason": "NotFound", "message": "not found"})


def ready(manifest):
    return manifest["status"]["conditions"][0]["status"] == "True"


def set_ready(manifest, status):
    manifest["status"]["conditions"] = [{"type": "Ready", "status": str(status)}]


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
    def __init__(self, clock):
        self.clock = clock
        self.apps = {}
        self.nodes = {}
        self.pods = {}
        self.leases = {}
        self.events = []
        self.lists = {"services": [], "daemonsets": [], "targetgroupbindings": []}
        self.detach_seconds = 10
        self._detaching = []
        self._numbers = itertools.count(1)

    def join(self, name, instance_id, labels):
        """A Node that is already there keeps its marks, and its stale status."""
        fresh = {
            "metadata": {"name": name, "labels": dict(labels), "resourceVersion": "0"},
            "spec": {"providerID": f"aws:///eu-west-1a/{instance_id}"},
            "status": {"conditions": [{"type": "Ready", "status": "False"}], "volumesAttached": []},
        }
        if keys := [found.removes_taint for found in self.daemon_sets() if found.removes_taint]:
            fresh["spec"]["taints"] = [{"key": key, "effect": "NoSchedule"} for key in keys]
        return self.nodes.setdefault(name, fresh)

    def change(self, manifest, patch):
        merge(manifest, patch)
        manifest["metadata"]["resourceVersion"] = str(next(self._numbers))

    def remove_node(self, name):
        self.nodes.pop(name, None)
        for pod in self.pods_on(name):
            del self.pods[pod["metadata"]["name"]]

    def pods_on(self, node):
        return [pod for pod in self.pods.values() if pod["spec"]["nodeName"] == node]

    def movable_pods_on(self, node):
        return [p for p in self.pods_on(node) if not isinstance(self.apps[app_of(p)], DaemonSet)]

    def daemon_sets(self):
        return [app for app in self.apps.values() if isinstance(app, DaemonSet)]

    def serving(self, app):
        pods = self.pods.values()
        return [pod for pod in pods if app_of(pod) == app and ready(pod) and not deleting(pod)]

    def tick(self):
        now = self.clock()
        owned = self._owned_pods()
        for app in self.apps.values():
            for _ in range(app.replicas - len(owned[app.name])):
                self._create(app)
        for daemon_set in self.daemon_sets():
            self._run_everywhere(daemon_set, owned[daemon_set.name])
        for name, pod in list(self.pods.items()):
            app, node = self.apps[app_of(pod)], self.nodes.get(pod["spec"]["nodeName"])
            if node is None:
                self._schedule(pod, app)
            elif node["status"]["conditions"][0]["status"] == "Unknown":
                continue
            elif deleting(pod):
                if now >= pod["stops_at"] and not pod["metadata"].get("finalizers"):
                    del self.pods[name]
                    self._detaching.append((now + self.detach_seconds, node, name))
            elif now >= pod["starts_at"] and not ready(pod):
                set_ready(pod, True)
                if app.has_volume:
                    node["status"]["volumesAttached"].append({"name": name})
        for entry in [entry for entry in self._detaching if entry[0] <= now]:
            self._detaching.remove(entry)
            status = entry[1]["status"]
            status["volumesAttached"] = [
                v for v in status["volumesAttached"] if v["name"] != entry[2]
            ]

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
        if resource in ("replicasets", "deployments"):
            manifest = self.apps[name].manifest()
            if resource == "replicasets":
                parent = {"kind": "Deployment", "name": name, "controller": True}
                manifest["metadata"]["ownerReferences"] = [parent]
            return manifest
        return {"nodes": self.nodes, "pods": self.pods, "leases": self.leases}.get(
            resource, {}
        ).get(name)

    def _list(self, resource, query):
        found = self.lists.get(resource)
        found = list(getattr(self, resource).values()) if found is None else found
        if resource == "daemonsets":
            found = [*found, *(daemon_set.manifest() for daemon_set in self.daemon_sets())]
        key, _, value = query.get("fieldSelector", "").partition("=")
        if key == "spec.nodeName":
            found = self.pods_on(value)
        elif key == "spec.unschedulable":
            found = [node for node in found if not node["spec"].get("unschedulable")]
        for rule in filter(None, query.get("labelSelector", "").split(",")):
            key, _, value = rule.partition("=")
            found = [item for item in found if key in item["metadata"]["labels"]]
            found = [item for item in found if value in ("", item["metadata"]["labels"][key])]
        # Continuing from a name, unlike from a position, skips nothing when items come and go.
        after = query.get("continue", "")
        found = sorted(
            (i for i in found if i["metadata"]["name"] > after), key=lambda i: i["metadata"]["name"]
        )
        page = found[: query["limit"]]
        more = page[-1]["metadata"]["name"] if len(found) > len(page) else ""
        return Answer(200, {"items": page, "metadata": {"continue": more}})

    def _evict(self, pod, options):
        app = self.apps[app_of(pod)]
        healthy = len(self.serving(app.name))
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
            deletion = {"deletionTimestamp": now + grace, "deletionGracePeriodSeconds": grace}
            self.change(pod, {"metadata": deletion})
            pod["stops_at"] = now + min(grace, self.apps[app_of(pod)].stop_seconds)

    def _owned_pods(self):
        owned = {name: [] for name in self.apps}
        for pod in self.pods.values():
            app = self.apps[app_of(pod)]
            if app.revision_label in pod["metadata"]["labels"] and not deleting(pod):
                owned[app.name].append(pod)
        return owned

    def _create(self, app):
        pod = app.pod(next(self._numbers), self.clock())
        merge(pod["metadata"], app.metadata)
        self.pods[pod["metadata"]["name"]] = pod
        return pod

    def _bind(self, pod, app, node_name):
        pod["spec"]["nodeName"] = node_name
        pod["starts_at"] = self.clock() + app.start_seconds

    def _run_everywhere(self, daemon_set, owned):
        pods = {pod["spec"]["nodeName"]: pod for pod in owned}
        for name, node in self.nodes.items():
            pod, taints = pods.get(name), node["spec"].get("taints", [])
            if pod is None:
                if ready(node) and daemon_set.tolerates(node):
                    self._bind(self._create(daemon_set), daemon_set, name)
            elif self.clock() >= pod["starts_at"] + daemon_set.taint_seconds:
                kept = [taint for taint in taints if taint["key"] != daemon_set.removes_taint]
                if kept != taints:
                    self.change(node, {"spec": {"taints": kept}})

    def _schedule(self, pod, app):
        def is_open(node):
            return ready(node) and not node["spec"].get("unschedulable") and app.tolerates(node)

        open_nodes = [n for n, node in self.nodes.items() if n == app.pinned_to or is_open(node)]

        def crowding(name):
            return name != app.pinned_to, sum(app_of(p) == app.name for p in self.pods_on(name))

        if open_nodes:
            self._bind(pod, app, min(open_nodes, key=crowding))
