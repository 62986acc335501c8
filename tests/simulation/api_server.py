"""The simulated cluster's API: reads, patches, evictions and admission webhooks."""

from urllib.parse import unquote

from handover.kube.api import Answer
from tests.simulation.listing import page_of, required_value

NOT_FOUND = Answer(404, {"reason": "NotFound", "message": "not found"})
OWNERS = {  # These are the kinds that own pods.
    "deployments": "ReplicaSet",
    "statefulsets": "StatefulSet",
    "daemonsets": "DaemonSet",
    "jobs": "Job",
}


def target_of(path):
    parts = path.split("/")[3 if path.startswith("/api/") else 4 :]
    parts = parts[2:] if parts[0] == "namespaces" else parts
    return tuple(map(unquote, [*parts, "", ""][:3]))


class ApiServer:
    def __init__(self, cluster):
        self._cluster, storage = cluster, cluster.storage
        self._shelves = {
            "nodes": cluster.nodes,
            "pods": cluster.pods,
            "leases": cluster.leases,
            "persistentvolumeclaims": storage.claims,
            "persistentvolumes": storage.volumes,
            "storageclasses": storage.classes,
            "volumeattachments": storage.attachments,
        }

    def request(self, method, path, query, body):
        cluster = self._cluster
        resource, name, action = target_of(path)
        if resource == "events":
            name = body["metadata"].get("name")
            if name and any(event["metadata"].get("name") == name for event in cluster.events):
                return Answer(409, {"reason": "AlreadyExists"})
            cluster.events.append(body)
            return Answer(201, body)
        if not name:
            return Answer(200, page_of(self._candidates(resource, query), query))
        if resource not in (*self._shelves, *OWNERS, "replicasets", "poddisruptionbudgets"):
            return Answer(403, {"reason": "Forbidden", "message": f"{resource} is forbidden"})
        stored = self._get(resource, name)
        if stored is None:
            return NOT_FOUND
        if method == "PATCH" and action == "status":
            for key, value in body.get("metadata", {}).items():
                if stored["metadata"][key] != value:
                    return Answer(409, {"reason": "Conflict", "message": f"its {key} has changed"})
            cluster.readiness.overwrite(stored, body["status"]["conditions"])
        elif method == "PATCH":
            if body["metadata"]["resourceVersion"] != stored["metadata"]["resourceVersion"]:
                return Answer(409, {"reason": "Conflict"})
            if resource == "nodes" and (status := cluster.node_webhook(body)):
                message = 'admission webhook "nodes.example.com" denied the request'
                return Answer(status, {"message": message})
            cluster.change(stored, body)
            if resource == "pods":
                cluster.claim(stored)
        elif action == "eviction":
            return cluster._evict(stored, body["deleteOptions"])
        elif method == "DELETE":
            cluster.delete(stored, body["gracePeriodSeconds"])
        return Answer(200, stored)

    def _get(self, resource, name):
        if resource in self._shelves:
            return self._shelves[resource].get(name)
        apps = self._cluster.apps
        if resource == "replicasets":
            app = apps.get(name.rpartition("-")[0])
            if not (app and app.owner_name == name):
                app = next((app for app in apps.values() if app.owner_name == name), None)
            return app.replica_set() if app and not app.is_deleted else None
        if (app := apps.get(name)) and app.is_deleted:
            return None
        if resource == "poddisruptionbudgets":
            return self._budget(app) if app and app.min_available else None
        return self._workload(app) if app and app.kind == OWNERS[resource] else None

    def _candidates(self, resource, query):
        cluster = self._cluster
        if resource == "pods":
            if node := required_value(query.get("fieldSelector", ""), "spec.nodeName"):
                return cluster.pods_on(node)
            if label := required_value(query.get("labelSelector", ""), "app"):
                return cluster.labelled[label]
        if resource in self._shelves:
            return self._shelves[resource]
        if resource == "poddisruptionbudgets":
            return [self._budget(app) for app in cluster.apps.values() if app.min_available]
        if resource == "daemonsets":
            return [*cluster.lists[resource], *map(self._workload, cluster.daemon_sets())]
        if resource in OWNERS:
            apps = (
                app
                for app in cluster.apps.values()
                if app.parent_kind == "Deployment" and not app.is_deleted
            )
            return [self._workload(app) for app in apps if app.kind == OWNERS[resource]]
        return cluster.lists[resource]

    def _budget(self, app):
        return app.budget(self._cluster.count_healthy(app.name))

    def _workload(self, app):
        manifest, ready = app.manifest(), self._cluster.count_serving(app.name)
        if app.rollout:
            manifest["spec"]["replicas"], ready = app.rollout.replicas, app.rollout.count_serving()
        if app.kind == "DaemonSet":
            pods = self._cluster.pods_of(app.name)
            updated = sum(p["metadata"]["labels"][app.revision_label] == app.revision for p in pods)
            manifest["status"] = {
                "desiredNumberScheduled": len(pods),
                "updatedNumberScheduled": updated,
                "numberReady": ready,
            }
        elif app.kind in ("ReplicaSet", "StatefulSet"):
            manifest["status"] = {"readyReplicas": ready}
        return manifest
