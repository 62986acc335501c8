"""Prints the findings: the verdict first, then each check once."""

from collections import Counter, defaultdict

from rich.console import Console

from handover.text import summary
from handover_cli import output
from handover_cli.doctor.findings import Finding, Severity

STYLES = {
    Severity.LOSES_DATA: "bold magenta",
    Severity.LOSES_TRAFFIC: "bold red",
    Severity.STALLS: "bold yellow",
    Severity.UNKNOWN: "bold cyan",
    Severity.NOTE: "bold",
}
VERDICTS = {
    Severity.LOSES_DATA: "A refresh would destroy data.",
    Severity.LOSES_TRAFFIC: "A refresh would lose traffic.",
    Severity.STALLS: "A refresh would stall.",
    Severity.UNKNOWN: "A refresh may be safe, but the manifests do not tell everything.",
    Severity.NOTE: "A refresh should lose no traffic, and not stall.",
}
MOST_SUBJECTS = 3


def show(
    findings: list[Finding],
    console: Console,
    *,
    seconds: tuple[float, float] | None = None,
    verbose: bool = False,
) -> None:
    """`seconds` is how long a refresh would take, at least and at most."""

    def say(text: str = "", style: str = "") -> None:
        console.print(output.text(text, style), soft_wrap=True)

    counts = Counter(finding.severity for finding in findings)
    gravest = min(counts, key=lambda severity: severity.rank, default=Severity.NOTE)
    for sentence in _verdict(gravest, findings):
        say(sentence, STYLES[gravest])
    if blocking := dict.fromkeys(f.check for f in findings if f.blocks_refresh):
        say(f"Handover refuses it until you fix or waive: {', '.join(blocking)}.", STYLES[gravest])
    lost_data = counts[Severity.LOSES_DATA]
    say(
        (f"{lost_data} would destroy data, " if lost_data else "")
        + f"{counts[Severity.LOSES_TRAFFIC]} would lose traffic, "
        f"{counts[Severity.STALLS]} would stall a refresh, "
        f"{counts[Severity.UNKNOWN]} in doubt, {counts[Severity.NOTE]} to note."
    )
    if seconds and seconds[1]:
        span = " to ".join(dict.fromkeys(map(_roughly, seconds)))
        say(f"Unless it stalls, expect it to take {span}.")

    by_check: dict[tuple[Severity, str], list[Finding]] = defaultdict(list)
    for finding in listed(findings, verbose=verbose):
        by_check[finding.severity, finding.check].append(finding)
    for (severity, check), alike in by_check.items():
        shown = alike if verbose else alike[:MOST_SUBJECTS]
        say()
        say(f"{severity}: {check}" + (f" ({len(alike)})" if alike[1:] else ""), STYLES[severity])
        for finding in shown:
            say(f"  {finding.subject}: {finding.consequence}")
        if rest := len(alike) - len(shown):
            say(f"  And {rest} more, which --verbose lists.")
        for fix in dict.fromkeys(finding.fix for finding in shown):
            say(f"  Fix: {fix}")

    notes = Counter(finding.check for finding in findings if finding.severity is Severity.NOTE)
    if notes and not verbose:
        say()
        counted = ", ".join(f"{check} ({count})" for check, count in notes.items())
        say(f"Notes, which --verbose shows: {counted}.", "dim")


def listed(findings: list[Finding], *, verbose: bool) -> list[Finding]:
    return [finding for finding in findings if verbose or finding.severity is not Severity.NOTE]


def _verdict(gravest: Severity, findings: list[Finding]) -> list[str]:
    down = sorted({service for finding in findings for service in finding.services_down})
    if not down:
        return [VERDICTS[gravest]]
    outage = f"A refresh would take {len(down)} Service(s) down while a pod moves: {summary(down)}."
    # A refresh that takes a Service down is never said to be possibly safe.
    return [outage] if gravest is Severity.UNKNOWN else [VERDICTS[gravest], outage]


def _roughly(seconds: float) -> str:
    return output.duration(max(1, round(seconds / 60)) * 60).removesuffix(" 0 s")
