"""Turns notifications into messages, in the custom format of AWS's chat integration."""

import html
import json
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from handover.model.notifications import Kind, Notification
from handover.text import brief, printable

PAUSE_SECONDS = 300  # between two messages
MUTE_SECONDS = 6 * 3600  # between two that are about the same matter
# These keep a message within the format's 8,000 characters.
MOST_MATTERS, MOST_NAMES, LONGEST_NAME, LONGEST_REASON = 6, 3, 80, 500

# The format allows no longer a next step.
LONGEST_STEP = 350

SEE_WAY_BACK = "See the cause and the way back"
# What happened, what to do about it, and the command that does it.
WORDS = {
    Kind.RECOVERY_OVERDUE: ("Pods or targets have not come back", SEE_WAY_BACK, "report"),
    Kind.DRAIN_FORCED: (
        "A drain was forced",
        "Check the workload that is named, whose pods were deleted despite their budget",
        "status",
    ),
    Kind.NODE_RETAINED: (
        "A node was retained",
        "It is still billed. Move what is left on it, then end it",
        "release",
    ),
    Kind.LOSS_AHEAD: (
        "Replacing a node would lose something",
        "Apply the remedy that is named before the node is replaced. See how things stand",
        "",
    ),
    Kind.DRAIN_BLOCKED: (
        "A drain is blocked",
        "Clear the obstacle, and the drain ends by itself. See what it waits for",
        "status",
    ),
    Kind.LAUNCH_ABANDONED: (
        "A launch was abandoned",
        "Check the launch template, and what the node waited for",
        "status",
    ),
    Kind.LAUNCH_UNVERIFIED: (
        "A node was let in unverified",
        "Check that the node works. If it does not, replace it",
        "replace",
    ),
    Kind.ROLLBACK_FAILED: ("A refresh's rollback failed", SEE_WAY_BACK, "report"),
    Kind.REFRESH_FAILED: ("A refresh failed", SEE_WAY_BACK, "report"),
    Kind.REFRESH_TROUBLED: ("A refresh ended with trouble", SEE_WAY_BACK, "report"),
    Kind.REFRESH_STOPPED: ("A refresh was stopped", SEE_WAY_BACK, "report"),
    Kind.REFRESH_ROLLED_BACK: ("A refresh was rolled back", "See the cause", "report"),
    Kind.REFRESH_CANCELLED: ("A refresh was cancelled", "See how far it got", "report"),
    Kind.REFRESH_SUCCEEDED: (
        "A refresh succeeded",
        "Nothing needs doing. To see what it did",
        "report",
    ),
}
# Chat would act on these, even in a code span or by ending it.
LIVE_IN_CHAT = "`<>&@"
OBSTACLE = re.compile(r"(?:waiting|blocked by) [^:;]+")


class Place(NamedTuple):
    cluster: str
    account: str
    region: str


def matter(notification: Notification) -> str:
    """A key for what the notification is about. All nodes that one obstacle holds share it."""
    kind, group, why = notification.kind, notification.group, notification.why
    if notification.is_of_whole_refresh:
        return f"{kind} {notification.refresh_id or f'{group} {notification.at}'}"
    if kind == Kind.RECOVERY_OVERDUE:
        return f"{kind} {group} {why.partition(' has ')[0]}"[:200]
    obstacle = match[0] if (match := OBSTACLE.search(why)) else why
    obstacle = re.sub(rf"{re.escape(notification.node)}|\bi-[0-9a-f]+", "", obstacle)
    # A budget holds the nodes of any group, but a bad image is one group's.
    return f"{kind} {group if kind.startswith('launch') else ''} {obstacle}"[:200]


def remembered(sent_at: Mapping[str, float], now: float) -> dict[str, float]:
    return {key: at for key, at in sent_at.items() if now < at + MUTE_SECONDS}


def severity(kind_or_matter: str) -> str:
    return "info" if kind_or_matter.startswith(Kind.REFRESH_SUCCEEDED) else "warning"


def due(
    unsent: Iterable[Notification], sent_at: Mapping[str, float], now: float
) -> list[list[Notification]]:
    """Good and bad news each have their own pause, so that the one never delays the other."""
    paused = {severity(key) for key, at in sent_at.items() if now < at + PAUSE_SECONDS}
    lots: dict[str, list[Notification]] = {"warning": [], "info": []}
    for notification in unsent:
        lots[severity(notification.kind)].append(notification)
    return [lot for name, lot in lots.items() if name not in paused]


def in_messages(matters: Sequence[list[Notification]]) -> list[list[list[Notification]]]:
    """Every refresh is named. Other matters that do not fit in the first message are counted."""
    others = [alike for alike in matters if not alike[0].is_of_whole_refresh]
    named = others[:MOST_MATTERS] + [alike for alike in matters if alike[0].is_of_whole_refresh]
    messages = [named[at : at + MOST_MATTERS] for at in range(0, len(named), MOST_MATTERS)]
    return [messages[0] + others[MOST_MATTERS:], *messages[1:]] if messages else []


def by_matter(notifications: Iterable[Notification]) -> dict[str, list[Notification]]:
    """Groups them, the gravest first. A kind that only a later release knows is left out."""
    grouped, order = defaultdict(list), list(Kind)
    known = (notification for notification in notifications if notification.kind in order)
    for item in sorted(known, key=lambda notification: order.index(Kind(notification.kind))):
        grouped[matter(item)].append(item)
    return dict(grouped)


def message(matters: Sequence[Sequence[Notification]], place: Place) -> dict[str, Any]:
    gravest, named = Kind(matters[0][0].kind), matters[:MOST_MATTERS]
    lines = list(map(_sentence, named))
    if rest := matters[MOST_MATTERS:]:
        lines.append(f"There are {len(rest)} more such matters: see the dashboard.")
    where = f"cluster {place.cluster} (account {place.account}, {place.region})"
    title = f"{WORDS[gravest][0]} in {where}"
    by_node = (sorted(alike, key=lambda notification: notification.node) for alike in named)
    steps = (_step(item, place) for alike in by_node for item in alike[:MOST_NAMES])
    return {
        "version": "1.0",
        "source": "custom",
        "content": {
            "textType": "client-markdown",
            "title": title,
            "description": "\n".join(lines),
            "nextSteps": list(dict.fromkeys(steps)),
        },
        "metadata": {"summary": title, "eventType": gravest},
    }


def attributes(matters: Sequence[Sequence[Notification]], place: Place) -> dict[str, Any]:
    """For SNS's filters."""
    notifications = [item for alike in matters for item in alike]
    lists = {name: {value} for name, value in place._asdict().items()} | {
        "event": {item.kind for item in notifications},
        "group": {item.group for item in notifications},
        "severity": {severity(item.kind) for item in notifications},
    }
    texts = {name: json.dumps(sorted(values)) for name, values in lists.items()}
    return {name: {"DataType": "String.Array", "StringValue": text} for name, text in texts.items()}


def _sentence(alike: Sequence[Notification]) -> str:
    first = alike[0]
    subject = _listed("node", [notification.node for notification in alike])
    if first.is_of_whole_refresh:
        subject = _listed("refresh", [first.refresh_id]) if first.refresh_id else "that"
    groups = _listed("group", [notification.group for notification in alike])
    why = f", {_inert(brief(first.why), LONGEST_REASON)}" if first.why else ""
    return f"{WORDS[Kind(first.kind)][0]}: {subject} of {groups}{why}."


def _step(notification: Notification, place: Place) -> str:
    """A command is never cut short. One that is too long gives way to the overview."""
    _, advice, verb = WORDS[Kind(notification.kind)]
    overview = _command(place, "status")
    if verb == "report":
        which = ("--refresh", notification.refresh_id) if notification.refresh_id else ()
        command = _command(place, verb, notification.group, *which)
    else:
        command = _command(place, verb, notification.instance_id) if verb else overview
    step = f"{advice}: {command}"
    return step if len(step) <= LONGEST_STEP else f"See how things stand: {overview}"


def _command(place: Place, verb: str, subject: str = "", *options: str) -> str:
    words = [*options, "--cluster", place.cluster, "--region", place.region]
    if subject:
        words = [*words, "--", subject] if subject.startswith("-") else [subject, *words]
    return f"`handover {verb} {' '.join(map(_quoted, words))}`"


def _quoted(word: str) -> str:
    """What chat would act on is spelt in escapes, which bash and zsh turn back."""
    if word.isprintable() and set(word).isdisjoint(LIVE_IN_CHAT):
        return shlex.quote(word)
    spelt = (chr(b) if re.match(rb"[\w./-]", bytes([b])) else f"\\x{b:02x}" for b in word.encode())
    return f"$'{''.join(spelt)}'"


def _listed(noun: str, all_names: list[str]) -> str:
    names = sorted(set(all_names))
    shown = ", ".join(_inert(name, LONGEST_NAME) for name in names[:MOST_NAMES])
    if len(names) > MOST_NAMES:
        return f"{len(names)} {noun}s ({shown} and others)"
    return f"{noun}s {shown}" if len(names) > 1 else f"{noun} {shown}"


def _inert(text: str, limit: int) -> str:
    """Text from the cluster must not format, link or mention anyone."""
    escaped = html.escape(printable(text, limit), quote=False)
    return "`" + escaped.replace("`", "'").replace("@", "@\N{ZERO WIDTH SPACE}")[:limit] + "`"
