"""What the demo says about its runs, in the same words for the terminal and for the report."""

from handover_lab.hook_script import DRAIN_OPTIONS
from handover_lab.runs import Run

TITLES = {"without": "No hooks", "drain": "With kubectl drain", "with": "With Handover"}
_OPENINGS = {TITLES["without"]: "With no hooks"}
ABOUT_KUBECTL = (
    f"The kubectl run has a termination hook that runs the real kubectl drain "
    f"{' '.join(DRAIN_OPTIONS)}. Its own retries are not scaled, so compare the seconds with care."
)


def verdicts(runs: dict[str, Run]) -> list[str]:
    """One sentence for each run, beginning with the last, which is Handover's."""
    return [
        f"{_OPENINGS.get(title, title)}, {_requests(run.traffic.failed)} failed"
        f"{', but something else went wrong' if run.violations else ''}."
        for title, run in reversed(runs.items())
    ]


def remarks(runs: dict[str, Run]) -> list[str]:
    """What the counts do not show: other faults, and a rival that did just as well."""
    sentences = [
        f"{title}: {violation}." for title, run in runs.items() for violation in run.violations
    ]
    clean = {title for title, run in runs.items() if run.is_clean}
    if TITLES["without"] in clean:
        sentences.append("This run needed no hook.")
    elif TITLES["drain"] in clean:
        sentences.append("In this run, kubectl drain was enough.")
    return sentences


def seconds(run: Run) -> int:
    return round(run.traffic.ended_at - run.traffic.started_at)


def _requests(count: int) -> str:
    return {0: "no request", 1: "1 request"}.get(count, f"{count} requests")
