"""The peak memory of `doctor` on 1,000 nodes and 30,000 pods of a real size, in virtual time."""

import json
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from handover.kube.api import Answer
from tests.cli.simulated import Simulated, handover
from tests.simulation.fleet import Fleet, Shape

NODES, PODS, REPLICAS, NAMESPACES = 1000, 30_000, 6, 200
LONG_AGO = "2026-01-01T00:00:00Z"
CONDITIONS = (
    "PodReadyToStartContainers",
    "Initialized",
    "Ready",
    "ContainersReady",
    "PodScheduled",
)


def measure():
    """In a process of its own, since a peak is for the life of a process."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_examine).result()


def _examine():
    world = Fleet(Shape(NODES, 0, 40, attached=True))
    world.promises.before_aws_call = lambda *_: None
    connection = Large(world)
    examined = handover(world, "doctor --json", connection=connection)
    assert examined.code != 2, examined.err
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak_mb = round(peak / (2**20 if sys.platform == "darwin" else 2**10))
    return {"pods": connection.pods_served, "peak_mb": peak_mb}


class Large(Simulated):
    """Makes each page when it is asked for, so that only what `doctor` keeps takes memory."""

    def __init__(self, world):
        super().__init__(world)
        self._nodes, self.pods_served = list(world.cluster.nodes), 0

    def request(self, method, path, query=None, body=None):
        makers = {
            "pods": self._pod,
            "deployments": _deployment,
            "services": _service,
            "poddisruptionbudgets": _budget,
        }
        if (listed := path.rpartition("/")[2]) not in makers:
            return super().request(method, path, query, body)
        if query.get("fieldSelector") == "status.phase=Pending":
            return Answer(200, {"items": [], "metadata": {}})  # Every pod here is Running.
        total, start = PODS if listed == "pods" else PODS // REPLICAS, int(query.get("continue", 0))
        end = min(total, start + query["limit"])
        items = [makers[listed](number) for number in range(start, end)]
        page = {"items": items, "metadata": {"continue": str(end) if end < total else ""}}
        return Answer(200, json.loads(json.dumps(page)))  # Parsed objects share no strings.

    def _pod(self, number):
        self.pods_served += 1
        metadata = _metadata(number // REPLICAS)
        app, spec = metadata["name"], _pod_spec(metadata["name"])
        labels = {f"app.kubernetes.io/label-{n}": app for n in range(6)}
        spec["volumes"].append({"name": f"kube-api-access-{number}", "projected": {}})
        return {
            "metadata": metadata
            | {
                "name": f"{app}-abc-{number}",
                "uid": f"{number:036}",
                "labels": labels | {"app": app, "pod-template-hash": "abc"},
                "annotations": {"sidecar.istio.io/status": "x" * 400},
                "ownerReferences": [
                    {"kind": "ReplicaSet", "name": f"{app}-abc", "controller": True}
                ],
            },
            "spec": spec | {"nodeName": self._nodes[number % NODES]},
            "status": {
                "phase": "Running",
                "podIP": f"10.0.{number >> 8}.{number & 255}",
                "startTime": LONG_AGO,
                "conditions": [
                    {"type": name, "status": "True", "lastTransitionTime": LONG_AGO}
                    for name in CONDITIONS
                ],
                "containerStatuses": [
                    {"name": each["name"], "state": {"running": {"startedAt": 1e9 + number}}}
                    for each in spec["containers"]
                ],
            },
        }


def _metadata(number):
    namespace = f"team-{number % NAMESPACES}"
    return {"name": f"app-{number}", "namespace": namespace, "creationTimestamp": LONG_AGO}


def _pod_spec(app):
    probe = {"httpGet": {"path": "/healthz", "port": 8080}, "periodSeconds": 10}
    container = {
        "image": f"registry.example.com/{app}:1.2.3",
        "args": [f"--flag-{n}=value" for n in range(5)],
        "env": [{"name": f"SETTING_{n}", "value": f"https://{app}-{n}.example"} for n in range(28)],
        "ports": [{"name": "http", "containerPort": 8080, "protocol": "TCP"}],
        "resources": {"requests": {"cpu": "100m", "memory": "256Mi"}},
        "volumeMounts": [{"name": f"config-{n}", "mountPath": f"/etc/{n}"} for n in range(5)],
        "livenessProbe": probe,
        "readinessProbe": probe,
    }
    return {
        "containers": [container | {"name": name} for name in ("app", "istio-proxy")],
        "volumes": [{"name": f"config-{n}", "configMap": {"name": app}} for n in range(5)],
        "tolerations": [
            {"key": f"node.kubernetes.io/{key}", "operator": "Exists", "effect": "NoExecute"}
            for key in ("not-ready", "unreachable")
        ],
    }


def _selector(number):
    return {"matchLabels": {"app": f"app-{number}"}}


def _deployment(number):
    template = {"spec": _pod_spec(f"app-{number}")}
    spec = {"replicas": REPLICAS, "selector": _selector(number), "template": template}
    return {"metadata": _metadata(number), "spec": spec}


def _service(number):
    spec = {"selector": _selector(number)["matchLabels"], "ports": [{"port": 80}]}
    return {"metadata": _metadata(number), "spec": spec}


def _budget(number):
    spec = {"maxUnavailable": 1, "selector": _selector(number)}
    return {"metadata": _metadata(number), "spec": spec}
