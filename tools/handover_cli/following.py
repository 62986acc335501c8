"""Shows a group's nodes changing until some piece of work has ended, and then sums it up."""

import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

from rich.console import Group
from rich.live import Live

from handover.errors import Unavailable
from handover.outside import Outside
from handover.text import brief, summary
from handover_cli import output, recoveries
from handover_cli.history import GroupHistory, name_of
from handover_cli.probe import Probe
from handover_cli.waits import Waits

MOST_FAILED_POLLS = 20
REMINDER_POLLS = 12


@dataclass(frozen=True)
class Progress:
    text: str
    has_ended: bool = False
    waits_for: Sequence[str] = ()  # besides the instances that are on their way in or out


@dataclass
class Follower:
    services: Outside
    probe: Probe = field(default_factory=Probe)
    timeout: int | None = None
    histories: list[GroupHistory] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._began_at = self.services.clock()

    @property
    def is_out_of_time(self) -> bool:
        return self.timeout is not None and self.services.clock() >= self._began_at + self.timeout

    def open_history(
        self, group: str, since: float | None = None, *, with_earlier_refreshes: bool = False
    ) -> GroupHistory:
        history = GroupHistory(
            self.services, group, since, with_earlier_refreshes=with_earlier_refreshes
        )
        self.histories.append(history)
        return history

    def follow(self, history: GroupHistory, poll: Callable[[], Progress]) -> bool:
        """Polls and prints until the work ends. Returns False if --timeout passes first."""
        errors, failures, last_printed = output.errors, 0, ""
        pause, waits = min(5, self.services.settings.poll_seconds), Waits(history)
        reminded_at = self.services.clock()
        live = Live(console=errors, transient=True)
        with live if errors.is_terminal else nullcontext():
            while not self.is_out_of_time:
                time.sleep(pause)
                try:
                    for change in history.update():
                        if not (errors.is_terminal and change.entry.text.startswith("waiting")):
                            output.tell(change)
                    progress, failures = poll(), 0
                except Unavailable:
                    if (failures := failures + 1) > MOST_FAILED_POLLS:
                        raise
                    continue
                if progress.has_ended:
                    return True
                now = self.services.clock()
                waiting = waits.update(progress.waits_for, now)
                if waiting and now >= reminded_at + REMINDER_POLLS * pause:
                    output.tell(f"Still waiting for {waiting}")
                    reminded_at = now
                if errors.is_terminal:
                    rows = ([name_of(a), a.phase, brief(a.reason)] for a in history.open)
                    table = output.grid(["Node", "Phase", "Why"], rows)
                    live.update(Group(output.text(progress.text, "bold"), table))
                elif progress.text != last_printed:
                    output.tell(last_printed := progress.text)
        return False


def await_recovery(history: GroupHistory, text: str) -> Progress:
    """Keeps finished work open until its evicted pods are back or overdue.

    Nothing is checked under a bypass, so then there is nothing to wait for.
    """
    if history.overdue or history.group.is_bypassed or not history.is_recovering:
        return Progress(text, has_ended=True)
    reasons = [missing["reason"] for missing in history.not_recovered]
    recovery = f"recovery: {summary(reasons) or 'a drain goes on'}"
    return Progress(f"{text}. Waiting for {recovery}", waits_for=[recovery])


def show_summary(facts: dict[str, Any]) -> None:
    abandoned = f", and abandoned {facts['abandoned']} launch(es)" if facts["abandoned"] else ""
    output.say(
        f"Replaced {facts['replaced']} node(s) in {output.duration(facts['seconds'])}{abandoned}."
    )
    unconfirmed = [f"{u['node']}: {u['outcome']}: {u['reason']}" for u in facts["unconfirmed"]]
    _show_list("Not seen to be drained or verified:", unconfirmed, "red")
    for missing in facts["not_recovered"]:
        output.say(recoveries.sentence(missing), recoveries.style(missing))
    if not facts["recovery_checked"]:
        output.say(
            "Recovery could not be checked, nor the drains, since the records could not be read.",
            "yellow",
        )
    waits = [
        f"{output.duration(wait['seconds'])}, {wait['node']}: {brief(wait['reason'])}"
        for wait in facts["slowest_waits"]
    ]
    _show_list("Slowest waits:", waits)
    warnings = (f"{warning['node']}: {warning['text']}" for warning in facts["warnings"])
    _show_list("Warnings:", [line for line in warnings if line not in unconfirmed], "yellow")


def _show_list(heading: str, lines: Sequence[str], style: str = "") -> None:
    if lines:
        output.say(heading, style)
    for line in lines:
        output.say(f"  {line}")


def show_probe(facts: dict[str, Any] | None) -> None:
    if facts:
        style = "red" if facts["failed"] else "green"
        output.say(f"Probe: {facts['failed']} of {facts['sent']} requests failed.", style)
    for failure in facts["failures"] if facts else ():
        during = (
            f"during the {summary(failure['during'])}"
            if failure["during"]
            else "with no node changing"
        )
        output.say(f"  {failure['count']} to {failure['url']} with {failure['cause']}, {during}")
