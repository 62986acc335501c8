"""The demo's report: one HTML file with no script and no outside resource."""

from collections import Counter
from itertools import pairwise
from typing import Any

from jinja2 import Environment, PackageLoader

from handover_lab import results
from handover_lab.network.traffic import Failure
from handover_lab.runs import KUBECTL_STAGE, Run

WHAT_IS_REAL = (
    "Real: the Kubernetes control plane, Handover's Lambda code and the HTTP traffic. "
    "Simulated: AWS, the kubelet, kube-proxy and the load balancer controller, with delays "
    "scaled to seconds."
)
COLOURS = {
    "booting": "#9aa5b1",
    "join": "#7fb8e6",
    "health": "#2b7bba",
    "in service": "#8fcf9f",
    "detaching": "#c9b99b",
    "replacement": "#b48ad1",
    "deregister": "#d9822b",
    "drain": "#f2b84b",
    "volumes": "#8d6e4f",
    KUBECTL_STAGE: "#3aa6a0",
}
MEANINGS = {
    "booting": "The instance has launched, and its launch hook has yet to fire.",
    "join": "Handover waits for the Node to join, turn Ready and run its DaemonSets.",
    "health": "Handover waits for healthy targets, and for pods that have moved to be Ready.",
    "in service": "No hook holds the instance.",
    "detaching": "Auto Scaling drains the target groups that are attached to it.",
    "replacement": "The node is cordoned, and waits for a new one to enter service.",
    "deregister": "Once its targets can be spared, the node leaves its load balancers.",
    "drain": "Its targets drain, and its pods are evicted under their PodDisruptionBudgets.",
    "volumes": "Handover waits for its volumes to detach, and then lets the instance go.",
    KUBECTL_STAGE: "The scripted hook runs kubectl drain, and then lets the instance go.",
}
# Phases that take a moment are drawn as part of their neighbour.
DRAWN_AS = {"admit": "health", "cordon": "deregister", "surge": "deregister"}
# The client records the name of its exception, which means little to a reader.
CAUSES = {
    "ClientConnectionResetError": "dropped connection",
    "ClientConnectorError": "refused connection",
    "ClientOSError": "dropped connection",
    "ServerDisconnectedError": "dropped connection",
    "TimeoutError": "timeout",
}
TICK_SECONDS = (5, 10, 20, 30, 60, 120, 300)
MOST_TICKS = 6  # More labels would touch on a phone.


def colour(stage: str) -> str:
    return COLOURS.get(DRAWN_AS.get(stage, stage), "#9aa5b1")


def template(name: str) -> Any:
    loader = PackageLoader("handover_lab", "templates")
    return Environment(loader=loader, autoescape=True, trim_blocks=True).get_template(name)


def render(title: str, runs: dict[str, Run]) -> str:
    seconds = max(map(_seconds_drawn, runs.values()))
    tick = next((each for each in TICK_SECONDS if seconds < each * MOST_TICKS), TICK_SECONDS[-1])
    charts = {name: _chart(run) for name, run in runs.items()}
    tallest = max(max(chart["failures"].values(), default=1) for chart in charts.values())
    page = template("report.html").render(
        title=title, note=WHAT_IS_REAL, charts=charts, seconds=seconds, tallest=tallest,
        ticks=range(0, seconds + 1, tick), colour=colour, meanings=MEANINGS,
        verdicts=results.verdicts(runs),
        remarks=results.remarks(runs), about_kubectl=results.ABOUT_KUBECTL,
    )  # fmt: skip
    return str(page)


def _seconds_drawn(run: Run) -> int:
    """A request can time out after the last one was sent."""
    last = max([run.traffic.ended_at, *(failure.at for failure in run.traffic.failures)])
    return int(last - run.traffic.started_at) + 1


def _cause(failure: Failure) -> str:
    return f"{CAUSES.get(failure.cause, failure.cause)} at {failure.balancer}"


def _chart(run: Run) -> dict[str, Any]:
    start, end = run.traffic.started_at, run.traffic.ended_at
    lanes = {
        instance_id: [
            {
                "start": max(0, at - start),
                "end": until - start,
                "stage": DRAWN_AS.get(stage, stage),
            }
            for (at, stage), (until, _) in pairwise([*stages, (end, "")])
            if stage != "gone" and until > start
        ]
        for instance_id, stages in run.stages.items()
    }
    failures = run.traffic.failures
    return {
        "run": run,
        "seconds": results.seconds(run),
        "lanes": lanes,
        "names": {
            instance_id: f"{'old' if stages[0][0] <= start else 'new'} node {number}"
            for number, (instance_id, stages) in enumerate(run.stages.items(), 1)
        },
        "stages": {span["stage"] for spans in lanes.values() for span in spans},
        "failures": Counter(int(failure.at - start) for failure in failures),
        "causes": Counter(map(_cause, failures)),
    }
