"""Decides, from `doctor`'s findings, whether a refresh may start and what it may lose."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from handover.aws.autoscaling import as_refresh
from handover.decide import refresh as refresh_rules
from handover.engine.first_check import NEVER_BROKEN
from handover.errors import HandoverError, Unavailable
from handover.model.groups import Refresh
from handover.outside import Outside
from handover_cli import doctor, losses, output
from handover_cli.connection import Connection
from handover_cli.doctor import findings, pace, report
from handover_cli.doctor.findings import Finding, Severity
from handover_cli.doctor.groups import LAUNCH_FIRST, UNCOVERED
from handover_cli.doctor.survey import Survey
from handover_cli.refreshing.request import RefreshOptions, Request

CONSEQUENCES = {
    Severity.LOSES_DATA: "would destroy data",
    Severity.LOSES_TRAFFIC: "would lose traffic",
    Severity.STALLS: "would stall",
}
# A bad image can cause these, by breaking pods or nodes.
BREAKABLE = losses.CHECK_IDS.difference(NEVER_BROKEN) | {
    "last-in-zone", "no-zone-spread", "single-replica", "unhealthy-targets",
}  # fmt: skip


@dataclass(frozen=True)
class DoctorOptions:
    ignored: Collection[str] = ()
    fail_on: str = "loses-traffic"
    verbose: bool = False
    force: bool = False


@dataclass(frozen=True)
class Clearance:
    survey: Survey
    forced: frozenset[str]  # the losses that were shown, and that --force accepts
    overruled: frozenset[str]  # the checks that would have refused it but for --force


def examine(
    connection: Connection,
    requests: Sequence[Request],
    options: RefreshOptions,
    asked: DoctorOptions,
) -> Clearance:
    groups = [request.group for request in requests]
    # This refresh launches first whatever the group's default, and touches no other group.
    ignored = {*asked.ignored, LAUNCH_FIRST, UNCOVERED}
    if options.protected != "wait":
        ignored.add("scale-in-protection")
    diagnosis = doctor.diagnose(
        connection,
        None,
        groups,
        ignored=ignored,
        max_healthy=options.max_healthy,
        warmup=options.warmup,
        spared={instance_id for request in requests for instance_id in request.spared},
    )
    found, is_way_back = list(diagnosis.findings), False
    try:
        is_way_back = all(_ways_back(connection.services(), groups))
    except Unavailable as error:
        if "unread" not in ignored:
            found.append(_unread_table(error))
    excused = BREAKABLE if is_way_back else frozenset()
    found = [replace(f, blocks_refresh=False) if f.check in excused else f for f in found]
    seconds = None if options.outdated else diagnosis.seconds
    report.show(found, output.errors, seconds=seconds, verbose=asked.verbose)
    if is_way_back:
        output.tell("This is the way back from a stopped refresh, so broken pods do not stop it.")
    refusals = [
        finding
        for finding in found
        if finding.check not in excused
        and (finding.blocks_refresh or findings.reach([finding], asked.fail_on))
    ]
    if refusals and not asked.force:
        raise HandoverError(
            f"The refresh {_outlook(refusals[0])}: "
            "fix the causes, waive a check with --ignore, or pass --force."
        )
    if options.warmup is None:
        _advise_on_warmup(diagnosis.survey)
    shown = {finding.check for finding in report.listed(found, verbose=asked.verbose)}
    forced = losses.CHECK_IDS & shown if asked.force else frozenset()
    return Clearance(diagnosis.survey, forced, frozenset(finding.check for finding in refusals))


def _ways_back(services: Outside, groups: Sequence[str]) -> Iterator[bool]:
    """Whether the Lambdas would take each group's next refresh for a way back."""
    for group in groups:
        raw, now = services.autoscaling.latest_refresh(group), services.clock()
        previous = as_refresh(raw, now) if raw else None
        # Even with no refresh before it, this read shows that the next one can be followed.
        last = services.state.refresh(group, previous.id if previous else "none")
        coming = Refresh("next", "Pending", now, previous=previous)
        yield refresh_rules.begun(coming, group, last).is_way_back


def _unread_table(error: Unavailable) -> Finding:
    consequence = f"Without it, nothing shows that the drains end well and pods return ({error})."
    fix = "Try again, or ask for the permission."
    subject = "Handover's table"
    return Finding("unread", Severity.UNKNOWN, subject, consequence, fix, blocks_refresh=True)


def _outlook(finding: Finding) -> str:
    if finding.check == "unread":
        return "could not be checked"
    return CONSEQUENCES.get(finding.severity, "has findings")


def _advise_on_warmup(survey: Survey) -> None:
    for group in survey.groups:
        if own := pace.warmup(survey, group):
            total = output.duration(own * pace.batches(survey, group))
            output.tell(
                f"Group {group.name} warms each batch up for {output.duration(own)}, up to {total} "
                "in all. The launch hook has already proved health, so --warmup 0 can save that."
            )
