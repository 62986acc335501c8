"""`handover refresh`"""

from enum import StrEnum
from typing import Annotated

import typer

from handover_cli.help import grouped
from handover_cli.options import (
    DEFAULT_STACK,
    Cluster,
    FailOn,
    Ignore,
    Json,
    Level,
    ProbeRate,
    ProbeUrls,
    Profile,
    Region,
    Stack,
    Timeout,
    Verbose,
    Yes,
    as_typed,
    where,
)

LONGEST_PAUSE_SECONDS = 172_800


class Protected(StrEnum):
    WAIT = "wait"
    REPLACE = "replace"
    SKIP = "skip"


@grouped(
    {
        "Usual options": "template_version outdated yes",
        "What to replace, and how fast": "everything max_healthy canary bake warmup protected",
        "Checks before it starts": "ignore fail_on force verbose",
        "Watching": "probe probe_rate max_failures rollback_on_probe_failure alarm timeout as_json",
        "Stopping a refresh": "cancel rollback",
    }
)
def refresh(
    named: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="GROUP...", help="The Auto Scaling groups to refresh, in this order."
        ),
    ] = None,
    template_version: Annotated[
        str | None,
        typer.Option(
            metavar="VERSION", help="The launch template version: a number, latest or default."
        ),
    ] = None,
    max_healthy: Annotated[
        int,
        typer.Option(
            metavar="PERCENT",
            min=100,
            max=200,
            help="How large a group may grow meanwhile, as a percentage of its desired capacity.",
        ),
    ] = 110,
    force: Annotated[
        bool,
        typer.Option(
            "--force", help="Start despite doctor's findings, and accept the losses that they show."
        ),
    ] = False,
    yes: Yes = False,
    as_json: Json = False,
    cluster: Cluster = None,
    stack: Stack = DEFAULT_STACK,
    profile: Profile = None,
    region: Region = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Refresh every group that Handover covers.")
    ] = False,
    outdated: Annotated[
        bool,
        typer.Option("--outdated", help="Replace only instances that differ from the template."),
    ] = False,
    canary: Annotated[
        int | None,
        typer.Option(
            metavar="PERCENT", min=1, max=99, help="Pause after replacing this much of each group."
        ),
    ] = None,
    bake: Annotated[
        int | None,
        typer.Option(
            metavar="SECONDS",
            min=0,
            max=LONGEST_PAUSE_SECONDS,
            help="With --canary, how long to pause after it (600 by default). Otherwise, how long "
            "to wait at the end (by default, long enough to roll the last batch back).",
        ),
    ] = None,
    alarm: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A CloudWatch alarm that fails the refresh. Repeatable."),
    ] = None,
    warmup: Annotated[
        int | None,
        typer.Option(
            metavar="SECONDS", min=0, help="Use this instance warmup instead of the group's."
        ),
    ] = None,
    protected: Annotated[
        Protected, typer.Option(help="What to do with instances protected from scale-in.")
    ] = Protected.WAIT,
    timeout: Timeout = None,
    cancel: Annotated[
        bool, typer.Option("--cancel", help="Cancel the refresh that is under way.")
    ] = False,
    probe: ProbeUrls = None,
    probe_rate: ProbeRate = 3,
    max_failures: Annotated[
        int | None,
        typer.Option(
            metavar="COUNT", min=0, help="Cancel once more probe requests than this fail."
        ),
    ] = None,
    ignore: Ignore = None,
    fail_on: FailOn = Level.LOSES_TRAFFIC,
    verbose: Verbose = False,
    rollback: Annotated[
        bool, typer.Option("--rollback", help="Roll back the refresh that is under way.")
    ] = False,
    rollback_on_probe_failure: Annotated[
        bool,
        typer.Option(
            "--rollback-on-probe-failure",
            help="Roll back once more probe requests fail than --max-failures (default 0).",
        ),
    ] = False,
) -> None:
    """Replace the nodes of Auto Scaling groups, launching new ones first.

    It runs doctor, starts an instance refresh, and watches until the evicted pods are back.
    If a refresh is already under way, it watches that one.

    \b
    Examples:
      handover refresh general
      handover refresh general batch --template-version 8 --outdated --canary 10
      handover refresh --all --outdated --yes --probe https://shop.example/ --max-failures 0
      handover refresh general --rollback
    """
    from handover.errors import HandoverError
    from handover_cli import losses, output, refreshing, templates
    from handover_cli.connection import Connection
    from handover_cli.doctor.findings import known_ids
    from handover_cli.following import Follower
    from handover_cli.probe import Probe
    from handover_cli.refreshing import checks
    from handover_cli.refreshing.request import RefreshOptions
    from handover_cli.report.way_back import Invocation

    if bool(named) == everything:
        raise HandoverError("Give either some groups or --all.")
    if max_failures is not None and not probe:
        raise HandoverError("With --max-failures, give a URL to --probe.")
    if rollback_on_probe_failure and not probe:
        raise HandoverError("With --rollback-on-probe-failure, give a URL to --probe.")
    if cancel and rollback:
        raise HandoverError("Give either --cancel or --rollback.")
    if rollback and template_version is not None:
        raise HandoverError(
            "A rollback returns to the group's own version: drop --template-version."
        )
    version = None if template_version is None else templates.parse_version(template_version)
    ignored = known_ids(ignore or ())

    def repeating(ignored: set[str]) -> Invocation:
        return Invocation(
            where(cluster, stack, profile, region),
            as_typed(
                ignore=",".join(sorted(ignored)),
                fail_on=fail_on if fail_on != Level.LOSES_TRAFFIC else None,
                protected=protected if protected != Protected.WAIT else None,
            ),
        )

    invocation = repeating(ignored)
    prober = Probe(probe or (), probe_rate, max_failures, rolls_back=rollback_on_probe_failure)
    connection = Connection(stack, profile, region, cluster)
    groups = refreshing.existing(connection, named)
    if cancel or rollback:
        follower = Follower(connection.services(), timeout=timeout)
        stop = refreshing.cancel if cancel else refreshing.roll_back
        results = stop(connection, groups, follower, invocation, yes=yes)
        summaries = [followed.facts for followed in results]
        refreshing.show_results(summaries, [], follower, as_json=as_json)
        if cancel:
            raise typer.Exit(any(summary["timed_out"] for summary in summaries))
        raise typer.Exit(
            not all(refreshing.has_succeeded(r, "RollbackSuccessful") for r in results)
        )

    options = RefreshOptions(
        version, max_healthy, outdated, canary, bake, alarm or (), warmup, protected,
        needs_rollback=rollback_on_probe_failure,
    )  # fmt: skip
    plan = refreshing.prepare(connection, groups, options)
    forced = frozenset[str]()
    if names := [request.group for request in plan.requests]:
        asked = checks.DoctorOptions(ignored, fail_on, verbose, force)
        clearance = checks.examine(connection, plan.requests, options, asked)
        # On the way back, --force would also give up the last pods that this refresh has left.
        invocation, forced = repeating(ignored | clearance.overruled), clearance.forced
        plan = refreshing.allow_for_recovery(plan, clearance.survey)
        prober.try_once()
        changes = [line for request in plan.requests for line in request.description]
        output.confirm([*changes, *losses.acceptance(ignored | forced)], yes)
    follower = Follower(connection.services(), prober, timeout)
    with prober:
        results = refreshing.roll(connection, plan, follower, invocation, ignored, forced)
    summaries = [followed.facts for followed in results]
    skipped = [name for name in names if name not in {summary["group"] for summary in summaries}]
    has_failed = skipped or prober.has_failed or not all(map(refreshing.has_succeeded, results))
    refreshing.show_results(summaries, skipped, follower, as_json=as_json)
    if has_failed:
        raise typer.Exit(1)
