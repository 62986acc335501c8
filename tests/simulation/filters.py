"""kube-scheduler's filters, in its order and in its words."""

from collections import Counter

from tests.simulation.workloads import HOSTNAME_LABEL, REQUIRED

POD_AFFINITY = "node(s) didn't match pod affinity rules"
POD_ANTI_AFFINITY = "node(s) didn't match pod anti-affinity rules"
SPREAD = "node(s) didn't match pod topology spread constraints"


def millicores(quantity):
    return int(quantity[:-1]) if quantity.endswith("m") else int(quantity) * 1000


def closed_because(node):
    """Why the node takes no pod at all, if that is so."""
    if node["spec"].get("unschedulable"):
        return "node(s) were unschedulable"
    if node["status"]["conditions"][0]["status"] != "True":
        return _untolerated("node.kubernetes.io/not-ready")
    return None


def is_full(cluster, name):
    if cluster.capacity and cluster.load(name) >= cluster.capacity:
        return True
    return cluster.count_on(name) >= int(cluster.nodes[name]["status"]["allocatable"]["pods"])


def _untolerated(key):
    return f"node(s) had untolerated taint {{{key}: }}"


class Filters:
    """For one pod of the app, with the other pods where they are now."""

    def __init__(self, cluster, app, home=None):
        self._cluster, self._app, self._home = cluster, app, home
        affinity = app.spec.get("affinity", {})
        self._affinity, self._anti_affinity = (
            [(term, self._count(term)) for term in affinity.get(kind, {}).get(REQUIRED, ())]
            for kind in ("podAffinity", "podAntiAffinity")
        )
        self._spread = [
            self._spread_limit(constraint)
            for constraint in app.spec.get("topologySpreadConstraints", ())
            if constraint["whenUnsatisfiable"] == "DoNotSchedule"
        ]

    def refusals(self, name):
        """The reasons of the first filter that refuses the node."""
        node, app = self._cluster.nodes[name], self._app
        if reason := closed_because(node):
            return [reason]
        if keys := app.untolerated(node):
            return [_untolerated(keys[0])]
        if not app.selects(node):
            return ["node(s) didn't match Pod's node affinity/selector"]
        return (
            self._lacking(name, node)
            or self._against_volume(node)
            or self._against_other_pods(name)
        )

    def message(self):
        """As in the PodScheduled condition of a pod that fits nowhere."""
        if not (nodes := self._cluster.nodes):
            return "no nodes available to schedule pods"
        counts = Counter(reason for name in nodes for reason in self.refusals(name))
        reasons = ", ".join(sorted(f"{count} {reason}" for reason, count in counts.items()))
        return f"0/{len(nodes)} nodes are available: {reasons}."

    def _lacking(self, name, node):
        reasons = ["Too many pods"] if is_full(self._cluster, name) else []
        if cpu := self._app.millicores:
            free = millicores(node["status"]["allocatable"]["cpu"]) - self._cluster.requested[name]
            reasons += ["Insufficient cpu"] if cpu > free else []
        return reasons

    def _against_volume(self, node):
        is_away = self._home and self._home not in node["metadata"]["labels"].items()
        return ["node(s) had volume node affinity conflict"] if is_away else []

    def _against_other_pods(self, name):
        for constraint, counts, most in self._spread:
            if counts[self._domain(name, constraint)] >= most:
                return [SPREAD]
        for term, counts in self._affinity:
            # The first of the pods that ask for each other may go anywhere.
            is_first = not counts and self._app.is_selected_by(term)
            if not (is_first or counts[self._domain(name, term)]):
                return [POD_AFFINITY]
        if any(counts[self._domain(name, term)] for term, counts in self._anti_affinity):
            return [POD_ANTI_AFFINITY]
        return []

    def _spread_limit(self, constraint):
        """A cordoned or tainted node is still a domain, so an empty one keeps the limit low."""
        counts, nodes = self._count(constraint, with_terminating=False), self._cluster.nodes
        eligible = (name for name, node in nodes.items() if self._app.selects(node))
        least = min((counts[self._domain(name, constraint)] for name in eligible), default=0)
        return constraint, counts, least + constraint["maxSkew"]

    def _count(self, term, with_terminating=True):
        labels = term["labelSelector"]["matchLabels"]
        return Counter(
            self._domain(pod["spec"]["nodeName"], term)
            for pod in self._cluster.labelled[labels["app"]].values()
            if pod["spec"]["nodeName"]
            and labels.items() <= pod["metadata"]["labels"].items()
            and (with_terminating or "deletionTimestamp" not in pod["metadata"])
        )

    def _domain(self, name, term):
        if (key := term["topologyKey"]) == HOSTNAME_LABEL:
            return name
        return self._cluster.nodes[name]["metadata"]["labels"].get(key)
