"""Turns notifications into one message, in the custom format of AWS's chat integration."""

import html
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from handover.model.notifications import Kind, Notification
from handover.text import printable

PAUSE_SECONDS = 300  # between two messages
MUTE_SECONDS = 6 * 3600  # between two that are about the same matter
# These keep a message within the format's 8,000 characters.
MOST_MATTERS, MOST_NAMES, LONGEST_NAME, LONGEST_REASON = 6, 3, 80, 500

# What happened, and what to do about it.
WORDS = {
    Kind.RECOVERY_OVERDUE: (
        "Pods or targets have not come back",
        "Check the new node that is named. If `handover status` shows no rollback, return the "
        "group to its last good launch template and refresh it.",
    ),
    Kind.DRAIN_FORCED: (
        "A drain was forced",
        "Check the workload that is named: its pods were deleted despite their budget.",
    ),
    Kind.NODE_RETAINED: (
        "A node was retained",
        "Move what is left on the node, then end it with `handover release`: it is still billed.",
    ),
    Kind.LOSS_AHEAD: (
        "Replacing a node would lose something",
        "Apply the remedy that is named, then start the refresh again.",
    ),
    Kind.DRAIN_BLOCKED: (
        "A drain is blocked",
        "Clear the obstacle, and the drain ends by itself. `handover status` shows its deadline.",
    ),
    Kind.LAUNCH_ABANDONED: (
        "A launch was abandoned",
        "Check the launch template and what the node waited for: `handover status INSTANCE`.",
    ),
    Kind.LAUNCH_UNVERIFIED: (
        "A node was let in unverified",
        "Check that the node works, and `handover replace` it if not.",
    ),
    Kind.REFRESH_STOPPED: (
        "A refresh was stopped",
        "Mend the cause, then go on with `handover refresh GROUP --outdated` and the same "
        "`--template-version`, if it had one.",
    ),
}
OBSTACLE = re.compile(r"(?:waiting|blocked by) [^:;]+")


def matter(notification: Notification) -> str:
    """A key for what the notification is about. All nodes that one obstacle holds share it."""
    if notification.kind == Kind.REFRESH_STOPPED:
        return f"{notification.kind} {notification.group} {notification.at}"
    if notification.kind == Kind.RECOVERY_OVERDUE:
        return f"{notification.kind} {notification.group} {notification.why.partition(' has ')[0]}"[
            :200
        ]
    match = OBSTACLE.search(notification.why)
    obstacle = match[0] if match else notification.why
    obstacle = re.sub(rf"{re.escape(notification.node)}|\bi-[0-9a-f]+", "", obstacle)
    # A budget holds the nodes of any group, but a bad image is one group's.
    where = notification.group if notification.kind.startswith("launch") else ""
    return f"{notification.kind} {where} {obstacle}"[:200]


def remembered(sent_at: Mapping[str, float], now: float) -> dict[str, float]:
    return {key: at for key, at in sent_at.items() if now < at + MUTE_SECONDS}


def is_too_soon(sent_at: Mapping[str, float], now: float) -> bool:
    return any(now < at + PAUSE_SECONDS for at in sent_at.values())


def by_matter(notifications: Iterable[Notification]) -> dict[str, list[Notification]]:
    """Groups them, the gravest first. A kind that only a later release knows is left out."""
    grouped, order = defaultdict(list), list(Kind)
    for item in sorted(
        (n for n in notifications if n.kind in order), key=lambda n: order.index(Kind(n.kind))
    ):
        grouped[matter(item)].append(item)
    return dict(grouped)


def message(matters: Sequence[Sequence[Notification]], cluster: str) -> dict[str, Any]:
    kinds = list(dict.fromkeys(Kind(alike[0].kind) for alike in matters))
    lines = list(map(_sentence, matters[:MOST_MATTERS]))
    if rest := matters[MOST_MATTERS:]:
        lines.append(f"There are {len(rest)} more such matters: see the dashboard.")
    title = f"{WORDS[kinds[0]][0]} in cluster {cluster}"
    return {
        "version": "1.0",
        "source": "custom",
        "content": {
            "textType": "client-markdown",
            "title": title,
            "description": "\n".join(lines),
            "nextSteps": [WORDS[kind][1] for kind in kinds],
        },
        "metadata": {"summary": title},
    }


def _sentence(alike: Sequence[Notification]) -> str:
    first = alike[0]
    nodes = _listed("node", [notification.node for notification in alike])
    groups = _listed("group", [notification.group for notification in alike])
    return (
        f"{WORDS[Kind(first.kind)][0]}: {nodes} of {groups}, {_inert(first.why, LONGEST_REASON)}."
    )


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
