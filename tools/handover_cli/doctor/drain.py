"""Asks the drain's own rules what they would do, so that `doctor` cannot disagree with them."""

from collections.abc import Sequence

from handover.decide import durations
from handover.decide.departure import evictions
from handover.decide.verdicts import Disposition
from handover.model.action import Action, Phase, Transition
from handover.model.action_parts import HookState
from handover.model.clock import Clock
from handover.model.objects import Pod
from handover.model.workloads import Workload
from handover_cli.doctor.apps import App
from handover_cli.doctor.survey import Survey


def evicted_together(survey: Survey, app: App, pods: Sequence[Pod], after: float = 0) -> list[Pod]:
    """Returns the pods that a drain would evict at once, `after` seconds in, if no budget
    applied.
    """
    node = survey.nodes[pods[0].spec.node_name]
    workload = Workload(str(app), app.spec.replicas, app.pods)
    residents = evictions.PodsOnNode(
        node=node, pods=tuple(pods), workloads={pod.uid: workload for pod in pods}
    )
    action = Action(
        instance_id=node.instance_id,
        sequence=0,
        transition=Transition.TERMINATE,
        group=survey.group_of[node.name].name,
        hook=HookState(wait_state="Terminating:Wait"),
        started_at=survey.now,
        clock=Clock(started_at=survey.now),
        phase=Phase.DRAIN,
        phase_started_at=survey.now,
    )
    verdicts = evictions.judge(residents, action, survey.settings_on(pods[0]), survey.now + after)
    return [verdict.pod for verdict in verdicts if verdict.disposition is Disposition.GOES]


def long_hold(survey: Survey, app: App, pod: Pod) -> float:
    """Returns how long the drain would hold this pod for a replacement, or 0 if it would not."""
    patience = durations.for_replacement(survey.settings_on(pod))
    return 0 if evicted_together(survey, app, [pod], after=patience - 1) else patience
