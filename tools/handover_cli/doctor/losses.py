"""Reports what the drain's rules say would be lost. It has no rule of its own."""

from collections import Counter
from collections.abc import Iterator

from handover.model.losses import LossKind
from handover_cli.doctor.findings import Finding, Severity
from handover_cli.doctor.survey import Survey
from handover_cli.losses import Foreseen

# A drain that accepts one of these does not wait for it first.
EVICTED_AT_ONCE = (LossKind.ZONE, LossKind.ASKED_TO_STAY, LossKind.UNOWNED)


def what_would_be_lost(survey: Survey) -> Iterator[Finding]:
    nodes_in = Counter(survey.nodes[name].zone for name in survey.group_of)
    # The check `longhorn` says more of these.
    managers = {pod.uid for app in survey.apps if app.is_instance_manager for pod in app.pods}
    app_of = {f"pod {pod}": str(app) for app in survey.drained_apps for pod in app.pods}
    for foreseen in survey.losses:
        loss = foreseen.loss
        # Auto Scaling keeps zones balanced, so one launch elsewhere strands only a lone node's pod.
        is_zone_refilled = loss.kind is LossKind.ZONE and nodes_in[foreseen.node.zone] > 1
        if not loss.is_lasting and (is_zone_refilled or (loss.pod and loss.pod.uid in managers)):
            continue
        subject, consequence = loss.subject, _sentence(loss.text)
        if loss.kind is LossKind.OVERLAPPING_BUDGETS:  # It is the same for each of an app's pods.
            subject = app_of.get(subject, subject)
        if not (loss.is_lasting or loss.kind in EVICTED_AT_ONCE):
            consequence += " Its node waits, in case that clears by itself."
        yield Finding(
            str(loss.kind),
            _severity(foreseen),
            subject,
            consequence,
            _sentence(loss.remedy),
            blocks_refresh=foreseen.blocks,
        )


def _severity(foreseen: Foreseen) -> Severity:
    loss = foreseen.loss
    if loss.kind is LossKind.DATA:
        return Severity.LOSES_DATA
    if loss.kind in EVICTED_AT_ONCE and not foreseen.is_kept:
        return Severity.NOTE
    if loss.is_lasting:
        return Severity.STALLS
    return Severity.NOTE if loss.kind is LossKind.ZONE else Severity.UNKNOWN


def _sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:]}."


CHECKS = (what_would_be_lost,)
