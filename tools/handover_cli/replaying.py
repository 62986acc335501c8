"""Previews, re-sends or locally runs messages."""

import time
from dataclasses import dataclass, field, replace
from typing import Any

from rich.text import Text

from handover import inbox
from handover.engine import lifecycle
from handover.engine.driver import rehearse
from handover.errors import HandoverError, MalformedMessage
from handover.inbox import parse, verify
from handover.model.action import Action, Transition
from handover.model.groups import HOOKS, WAIT_STATES
from handover.model.notice import Irrelevant, Notice
from handover.outside import Outside
from handover.text import printable
from handover_cli import dead_letters, output
from handover_cli.connection import Connection
from handover_cli.saved_messages import Saved

# While a debugger holds the step nobody heartbeats, so the Lambdas get it back in good time.
LOCAL_LEASE_SECONDS = 150
LEASE_TRIES = 20
LONGEST_BODY = 2**20  # of a message in SQS


def list_parsed(messages: list[Saved], *, as_json: bool) -> None:
    if as_json:
        output.print_json([_identify(saved.content) for saved in messages])
        return
    for saved in messages:
        output.say(_title(saved.content))


def rebuild(connection: Connection, instance_id: str) -> list[Saved]:
    member = connection.member(instance_id)
    instance_id = member.instance_id
    latest = connection.services().state.latest(instance_id)
    if latest and latest.is_open:
        return [Saved(instance_id, Notice.of(latest))]
    transitions = [transition for transition in HOOKS if member.state in WAIT_STATES[transition]]
    if not transitions:
        raise HandoverError(
            f"Instance {instance_id} is {member.state}, so no hook is waiting: "
            f"handover plan {instance_id} shows how it would leave."
        )
    return [Saved(instance_id, Notice(t, instance_id, member.group, HOOKS[t])) for t in transitions]


def discard(services: Outside, message_id: str, *, yes: bool, as_json: bool) -> None:
    # It goes back to the queue while the question is open, since its receipt could expire.
    with dead_letters.borrowed_one(services, message_id) as letter:
        content = _readable(letter.body)
    output.tell(f"Why it failed: {letter.cause}")
    output.tell(Text(f"Body: {printable(letter.body, LONGEST_BODY)}"))
    if isinstance(content, Notice):
        output.complain(f"It is not malformed, and --apply would send it again: {_title(content)}")
    output.confirm([f"Delete dead letter {letter.id} for good."], yes)
    with dead_letters.borrowed_one(services, message_id) as letter:
        dead_letters.delete(services, letter)
    if as_json:
        about = {"source": letter.id, "cause": letter.cause, "body": letter.body}
        identity = _identify(content) if content else {"title": "unreadable"}
        output.print_json([about | identity | {"result": ["discarded"]}])
    else:
        output.say(f"Discarded {letter.id}.")


@dataclass
class Replay:
    services: Outside
    apply: bool
    local: bool
    yes: bool
    results: list[dict[str, Any]] = field(default_factory=list)
    left_behind: int = 0

    def messages(self, messages: list[Saved]) -> None:
        self._confirm([saved.content for saved in messages])
        for saved in messages:
            self._handle(saved.content, {"source": saved.place})

    def dead_letters(self, ids: list[str]) -> None:
        with dead_letters.borrowed(self.services) as letters:
            for unknown in sorted(set(ids) - {letter.id for letter in letters}):
                raise HandoverError(f"There is no dead letter with the id {unknown}.")
            chosen = [
                (letter, _readable(letter.body))
                for letter in letters
                if not ids or letter.id in ids
            ]
            self._confirm([content for _, content in chosen if content])
            for letter, content in chosen:
                about = {"source": letter.id, "cause": letter.cause, "body": letter.body}
                if content is None:
                    self.left_behind += self.apply or self.local
                    self.results.append(
                        about | {"title": "unreadable", "result": ["stays in the queue"]}
                    )
                elif self.apply or self.local:
                    self._handle(content, about)
                    if self.apply and isinstance(content, Notice):
                        dead_letters.delete(self.services, letter)
                else:
                    # Listing must work when the cluster, which may be why they are here, does not.
                    self.results.append(
                        about | _identify(content) | {"result": ["--apply would send it again"]}
                    )

    def report(self, *, as_json: bool) -> None:
        if as_json:
            output.print_json(self.results)
            return
        for result in self.results:
            output.say(f"{result['title']}  ({result['source']})", "bold")
            if "cause" in result:
                output.say(f"  why it failed: {result['cause']}")
            if result["title"] == "unreadable":
                output.say(f"  body: {result['body'][:200]}")
            for line in result["result"]:
                output.say(f"  {line}")
            if result["title"] == "unreadable":
                output.say(f"  to delete it, pass --discard {result['source']}")
        if not self.results:
            output.say("There are no dead letters.")
        elif not (self.apply or self.local):
            output.say("Nothing was changed.", "dim")

    def _confirm(self, contents: list[Notice | Irrelevant]) -> None:
        verb = "Send to its queue" if self.apply else "Run here, with your credentials, a step of"
        changes = [
            f"{verb}: {_title(content)}" for content in contents if isinstance(content, Notice)
        ]
        if changes and (self.apply or self.local):
            output.confirm(changes, self.yes)

    def _handle(self, content: Notice | Irrelevant, about: dict[str, str]) -> None:
        if isinstance(content, Irrelevant):
            result = ["asks for nothing"]
        elif self.apply:
            self.services.queues.send(replace(content, ticket=None, attempt=0))
            result = ["sent"]
        elif self.local:
            result = self._run_here(content)
        else:
            result = [f"would {line}" for line in self._preview(content)]
        self.results.append(about | _identify(content) | {"result": result})

    def _open_action(self, notice: Notice) -> Action | None:
        latest = self.services.state.latest(notice.instance_id)
        return (
            latest if latest and latest.is_open and latest.transition is notice.transition else None
        )

    def _run_here(self, notice: Notice) -> list[str]:
        for _ in range(LEASE_TRIES):
            action = self._open_action(notice)
            if action is None or action.chain.leased_until < time.time():
                break
            time.sleep(0.25)
        # With the chain's own ticket, the step is not taken for a duplicate.
        ticket = action.next_ticket if action else None
        inbox.handle(self.services, replace(notice, ticket=ticket), LOCAL_LEASE_SECONDS)
        after = self.services.state.latest(notice.instance_id)
        return [f"now in phase {after.phase}: {after.reason}" if after else "no action was started"]

    def _preview(self, notice: Notice) -> list[str]:
        services = self.services
        if why := verify.foreign(services, notice):
            return [f"ignore it: {why}"]
        if notice.transition is Transition.INTERRUPT:
            return ["drain the node within two minutes, if it is ours and EC2 confirms the warning"]
        member = services.autoscaling.member(notice.instance_id)
        why = verify.mismatch(notice, member)
        if member is None or (why and not verify.is_seen_terminating(notice, member)):
            return [f"ignore it: {why}"]
        if services.group(notice.group).is_bypassed or services.settings.dry_run:
            return ["complete the hook at once: bypass or dry_run is on"]
        action = self._open_action(notice) or lifecycle.begin(notice, member, 0, time.time())
        return rehearse(services, action)


def _readable(body: str) -> Notice | Irrelevant | None:
    try:
        return parse.parse(body)
    except MalformedMessage:
        return None


def _title(content: Notice | Irrelevant) -> str:
    if isinstance(content, Irrelevant):
        return f"ignored - - ({content.why})"
    return f"{content.transition} {content.group or '-'} {content.instance_id}"


def _identify(content: Notice | Irrelevant) -> dict[str, Any]:
    fields = ("transition", "group", "instance_id")
    return {"title": _title(content)} | {name: getattr(content, name, None) for name in fields}
