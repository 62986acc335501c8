"""An in-memory Kubernetes for virtual time: its objects, a scheduler, controllers and kubelets."""

import itertools
import random
from collections import Counter, defaultdict
from functools import partial

from handover.kube.api import Answer
from tests.simulation import kubelet
from tests.simulation.api_server import ApiServer, target_of
from tests.simulation.filters import is_full
from tests.simulation.kubelet import grace_of
from tests.simulation.listing import ObjectIndex
from tests.simulation.pods import Pod, app_of, deleting, ready, set_ready, works
from tests.simulation.readiness import Readiness
from tests.simulation.scheduler import Scheduler, leave_pending
from tests.simulation.storage import Storage
from tests.simulation.workloads import HOSTNAME_LABEL, BarePod, DaemonSet, Job, StatefulSet


def merge(target, patch):
    for key, value in patch.items():
        if value is None:
            target.pop(key, None)
        elif isinstance(value, dict):
            merge(target.setdefault(key, {}), value)
        else:
            target[key] = value


def _is_deleted_sooner(pod):
    return not ready(pod), pod["metadata"]["creationTimestamp"]


class Cluster:
    target_of = staticmethod(target_of)

    def __init__(self, clock, seed=0):
        self.clock, self.rng = clock, random.Random(seed)
        self.apps = {}
        self.nodes = ObjectIndex()
        self.pods = ObjectIndex()
        self.capacity = None  # A node takes this many pods, not counting those of DaemonSets.
        self.requested = Counter()  # This counts millicores by node.
        self.bad_images = {}  # This holds the image of each node that fails pods.
        self.lapsed = []  # These pods were Ready until this tick, and failed by themselves.
        self.removals = 0  # This counts the pods that were evicted or deleted through the API.
        self.leases = {}
        self.events = []
        # This holds, by resource, the objects that only a test creates.
        self.lists = defaultdict(list)
        self.detach_seconds = 10
        self.storage, self.readiness = Storage(clock), Readiness(self)
        self.evictions = []  # Each request to evict adds the pod's name, so names can repeat.
        self.node_webhook = lambda patch: None  # A webhook that refuses the patch returns a status.
        self.request = ApiServer(self).request
        self._delayed = {}  # This holds, by pod name, when a webhook's controller deletes the pod.
        self._numbers = itertools.count(1)
        self._daemon_sets = []
        # Each of these indexes holds pods by name.
        self._on_node, self._of_app = defaultdict(dict), defaultdict(dict)
        self._owned, self._serving = defaultdict(dict), defaultdict(dict)
        # The key is the label `app`, which workloads can share.
        self.labelled = defaultdict(ObjectIndex)
        self._movable = defaultdict(dict)  # The key is the node's name.
        self._unscheduled, self._changing = self._on_node[""], {}

    def add(self, *apps):
        self.apps |= {app.name: app for app in apps}
        self.lists["services"] += [app.service() for app in apps if app.has_service]
        self._daemon_sets = [app for app in self.apps.values() if isinstance(app, DaemonSet)]

    def join(self, name, provider_id, labels, taints, resources):
        """A Node that is already there keeps its marks, and its stale status."""
        room = {"cpu": "8", "memory": "32Gi", "pods": "110", **resources}
        fresh = {
            "metadata": {
                "name": name,
                "labels": {HOSTNAME_LABEL: name, **labels},
                "resourceVersion": "0",
                "creationTimestamp": int(self.clock()),
            },
            "spec": {"providerID": provider_id} if provider_id else {},
            "status": {
                "conditions": [{"type": "Ready", "status": "False"}],
                "volumesAttached": [],
                "capacity": room,
                "allocatable": room,
            },
        }
        startup = [daemon.removes_taint for daemon in self.daemon_sets() if daemon.removes_taint]
        if keys := [*startup, *taints]:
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
        self.requested[node_name] += self.apps[app_of(pod)].millicores
        if not isinstance(self.apps[app_of(pod)], DaemonSet):
            self._movable[node_name][name] = pod
        pod["spec"]["nodeName"], pod["status"]["phase"] = node_name, "Running"
        pod["status"].setdefault("startTime", int(self.clock()))
        del pod["status"]["conditions"][1:]
        self._index(pod)

    def remove_node(self, name):
        if name in self.nodes:
            del self.nodes[name]
        unplaced = [pod for pod in self.pods_on("") if pod.get("meant_for") == name]
        for pod in self.pods_on(name) + unplaced:
            self._remove(pod)

    def pods_on(self, node):
        return list(self._on_node[node].values())

    def pods_of(self, app):
        return list(self._of_app[app].values())

    def movable_pods_on(self, node):
        return list(self._movable[node].values())

    def load(self, node):
        return len(self._movable[node])

    def count_on(self, node):
        return len(self._on_node[node])

    def daemon_sets(self):
        return self._daemon_sets

    def serving(self, app):
        return list(self._serving[app].values())

    def count_serving(self, app):
        return len(self._serving[app])

    def count_working(self, app):
        """With those that someone has marked unready."""
        return len(self._serving[app]) + len(self.readiness.cut_off(app))

    def count_healthy(self, app):
        """As its budget's status has it."""
        return self.count_serving(app) + self.readiness.count_unnoticed(app)

    def is_silent(self, node):
        return self.nodes[node]["status"]["conditions"][0]["status"] == "Unknown"

    def tick(self):
        now = self.clock()
        self.readiness.tick()
        for app in self.apps.values():
            if app.replicas > len(self._owned[app.name]):
                self._replenish(app)
        for daemon_set in self.daemon_sets():
            self._run_everywhere(daemon_set)
        self._probe(now)
        for pod in list(self._changing.values()):
            self._run(pod, now)
        self._schedule()
        self.storage.tick()
        for name in [name for name, at in self._delayed.items() if at <= now]:
            del self._delayed[name]
            if pod := self.pods.get(name):
                self.delete(pod, grace_of(pod))

    def scale(self, name, replicas):
        """A ReplicaSet deletes its unready pods first, and a StatefulSet its last ones."""
        app, pods = self.apps[name], list(self._owned[name].values())
        app.replicas = replicas
        if isinstance(app, StatefulSet):
            surplus = [pod for pod in pods if pod["metadata"]["name"] not in app.pod_names]
        else:
            surplus = sorted(pods, key=_is_deleted_sooner)[replicas:]
        for pod in surplus:
            self.delete(pod, grace_of(pod))

    def claim(self, pod):
        """A ReplicaSet releases a pod that it no longer selects, and adopts one that it does."""
        app = self.apps[app_of(pod)]
        if app.revision_label not in pod["metadata"]["labels"]:
            pod["released"] = True
            self.change(pod, {"metadata": {"ownerReferences": None}})
        elif pod.pop("released", False):
            self.change(pod, {"metadata": {"ownerReferences": [app.reference()]}})
            self.scale(app.name, app.replicas)

    def delete_workload(self, name):
        self.apps[name].is_deleted = True
        self.scale(name, 0)

    def image_failure(self, pod):
        """What the image of its node does to the pod, if anything."""
        if not (image := self.bad_images.get(name := pod["spec"]["nodeName"])):
            return None
        app = self.apps[app_of(pod)]
        return kubelet.image_failure(image, app, pod, self.nodes[name], self.clock())

    def refuses(self, app):
        """A quota also counts the pods that are stopping."""
        return len(self._of_app[app.name]) >= app.quota

    def failure(self, pod):
        failure = self.image_failure(pod) or self.apps[app_of(pod)].fails(pod)
        return kubelet.Failure.READINESS if failure is True else failure

    def _replenish(self, app):
        if not isinstance(app, StatefulSet):
            for _ in range(app.replicas - len(self._owned[app.name])):
                if not self.refuses(app):
                    self._create(app)
            return
        for name in app.pod_names:
            if name not in self.pods and not self.refuses(app):
                self._create(app, name)
            if app.is_ordered and name not in self._serving[app.name]:
                return

    def _evict(self, pod, options):
        wanted = options.get("preconditions", {})
        if any(pod["metadata"][key] != value for key, value in wanted.items()):
            message = "Operation cannot be fulfilled on Pod: a precondition does not hold"
            return Answer(409, {"reason": "Conflict", "message": message})
        app = self.apps[app_of(pod)]
        healthy = self.count_healthy(app.name)
        is_guarded = ready(pod) or (not app.evicts_unready and pod["status"]["phase"] == "Running")
        if is_guarded and not deleting(pod) and healthy - ready(pod) < app.min_available:
            counts = f"needs {app.min_available} healthy pods and has {healthy} currently"
            cause = {
                "reason": "DisruptionBudget",
                "message": f"The disruption budget {app.name} {counts}",
            }
            return Answer(429, {"details": {"causes": [cause]}})
        if options.get("dryRun"):
            return Answer(201, {})
        self.evictions.append(name := pod["metadata"]["name"])
        if app.eviction_delay:
            self._delayed.setdefault(name, self.clock() + app.eviction_delay)
        else:
            self.delete(pod, options.get("gracePeriodSeconds", grace_of(pod)))
        return Answer(201, {})

    def delete(self, pod, grace):
        """A second deletion can only shorten the grace period, which counts from the first."""
        now, app, metadata = self.clock(), self.apps[app_of(pod)], pod["metadata"]
        if not deleting(pod):
            self.removals += 1
            due = now + grace
            pod["stops_at"] = now + min(grace, max(app.stop_seconds, app.pre_stop_seconds))
            if isinstance(app, Job):
                app.lose_pod()
        elif grace < metadata["deletionGracePeriodSeconds"]:
            due = metadata["deletionTimestamp"] - metadata["deletionGracePeriodSeconds"] + grace
            if due < now:
                due, grace = now, min(grace, 1)
            pod["stops_at"] = min(pod["stops_at"], now + grace)
        else:
            return
        deletion = {"deletionTimestamp": due, "deletionGracePeriodSeconds": grace}
        self.change(pod, {"metadata": deletion})
        if not pod["spec"]["nodeName"]:
            self._remove(pod)

    def _create(self, app, name=None):
        pod = Pod(app.pod(next(self._numbers), self.clock(), name))
        if isinstance(app, BarePod):
            app.replicas = 0
        merge(pod["metadata"], app.metadata)
        name, pod.reindex = pod["metadata"]["name"], self._index
        self.pods[name] = self._of_app[app.name][name] = self._unscheduled[name] = pod
        self.labelled[app.selector["app"]][name] = pod
        if app.has_volume:
            self.storage.provide(name, app.claim_of(name))
        self._index(pod)
        return pod

    def _index(self, pod):
        name, app, stays = pod["metadata"]["name"], self.apps[app_of(pod)], not deleting(pod)
        exists, serves = name in self.pods, stays and ready(pod)
        pod["status"]["conditions"][0].setdefault("lastTransitionTime", int(self.clock()))
        for index, belongs in (
            (self._owned[app.name], stays and app.revision_label in pod["metadata"]["labels"]),
            (self._serving[app.name], serves),
            (self._changing, pod["spec"]["nodeName"] and (not serves or isinstance(app, Job))),
        ):
            if exists and belongs:
                index[name] = pod
            else:
                index.pop(name, None)

    def _remove(self, pod):
        name = pod["metadata"]["name"]
        del self.pods[name], self._of_app[app_of(pod)][name]
        del self.labelled[self.apps[app_of(pod)].selector["app"]][name]
        self._unbind(pod)
        self._index(pod)

    def _unbind(self, pod):
        self.requested[pod["spec"]["nodeName"]] -= self.apps[app_of(pod)].millicores
        for by_node in (self._on_node, self._movable):
            by_node[pod["spec"]["nodeName"]].pop(pod["metadata"]["name"], None)

    def _probe(self, now):
        """The kubelets' probes of Ready pods, wherever one can fail."""
        late = (name for name, image in self.bad_images.items() if image["fails_after"])
        pods = [pod for name in late for pod in self.pods_on(name) if self.image_failure(pod)]
        for app in (app for app in self.apps.values() if app.fails_once_ready):
            pods += filter(app.fails, self.serving(app.name))
        self.lapsed = [pod for pod in pods if ready(pod) and not deleting(pod)]
        for pod in self.lapsed:
            kubelet.note_lapse(pod, now)
            set_ready(pod, False)

    def _run(self, pod, now):
        """What the kubelet does for a pod that is starting or stopping."""
        name, node = pod["metadata"]["name"], self.nodes[pod["spec"]["nodeName"]]
        if self.is_silent(pod["spec"]["nodeName"]):
            return
        app = self.apps[app_of(pod)]
        if deleting(pod):
            if now >= pod["stops_at"] and not pod["metadata"].get("finalizers"):
                self._remove(pod)
                self.storage.detach(name, node, self.detach_seconds)
        elif isinstance(app, Job) and now >= pod["starts_at"] + app.run_seconds:
            app.end("Complete")
            pod["status"]["phase"] = "Succeeded"
            self._movable[pod["spec"]["nodeName"]].pop(name, None)
            set_ready(pod, False)
        elif not works(pod) and pod["status"]["phase"] != "Succeeded":
            self._start(pod, app, node, now)

    def _start(self, pod, app, node, now):
        failure = self.failure(pod)
        is_standby = app.elects_leader and any(map(works, self.pods_of(app.name)))
        if failure or is_standby or now < pod["starts_at"]:
            kubelet.report_unready(pod, app, failure, now)
            return
        kubelet.report_serving(pod, app, now)
        set_ready(pod, True)
        pod["metadata"]["resourceVersion"] += ".1"  # A write of its status is a change too.
        if app.has_volume:
            self.storage.attach(pod["metadata"]["name"], node)

    def _bind(self, pod, app, node_name):
        self.move(pod, node_name)
        if app.volume_tied_by:
            self.storage.tie(pod["metadata"]["name"], self.nodes[node_name], app.volume_tied_by)
        pod["starts_at"] = self.clock() + app.start_seconds
        kubelet.report_unready(pod, app, self.failure(pod), self.clock())

    def _run_everywhere(self, daemon_set):
        pods = {pod["meant_for"]: pod for pod in self._owned[daemon_set.name].values()}
        for name, node in self.nodes.items():
            pod, taints = pods.get(name), node["spec"].get("taints")
            if pod is None:
                if ready(node) and daemon_set.fits(node):
                    self._create_daemon(daemon_set, name)
            elif (
                taints
                and ready(pod)
                and self.clock() >= pod["starts_at"] + daemon_set.taint_seconds
            ):
                kept = [taint for taint in taints if taint["key"] != daemon_set.removes_taint]
                if kept != taints:
                    self.change(node, {"spec": {"taints": kept}})

    def _create_daemon(self, daemon_set, node_name):
        pod = self._create(daemon_set)
        pod["meant_for"], pod["spec"]["affinity"] = node_name, daemon_set.affinity_for(node_name)
        if daemon_set.has_priority:
            self._bind(pod, daemon_set, node_name)

    def _schedule(self):
        if not self._unscheduled:
            return
        scheduler = Scheduler(self)
        # The pods of DaemonSets that have no priority get what room the others leave.
        for pod in sorted(self.pods_on(""), key=lambda pod: "meant_for" in pod):
            app = self.apps[app_of(pod)]
            if not (node_name := pod.get("meant_for")):
                home = self.storage.homes.get(pod["metadata"]["name"])
                if message := scheduler.place(app, partial(self._bind, pod, app), home):
                    leave_pending(pod, message, self.clock())
            elif is_full(self, node_name):
                message = f"0/{len(self.nodes)} nodes are available: 1 Too many pods."
                leave_pending(pod, message, self.clock())
            else:
                self._bind(pod, app, node_name)
