"""Text is stored complete and shown brief. What comes from outside is inert in both."""

import re
from collections.abc import Iterable, Sequence

from pydantic import ValidationError

LONGEST_TEXT = 1000
# An item in the table holds at most 400 KB. This is room for the names of 250 pods.
LONGEST_STORED = 16_000
MOST_SHOWN = 3
SEPARATOR = "; "
# Five or more names, as in "a, b, c, d and e". The groups are the first three, and the others.
MANY_NAMES = re.compile(r"(?<!\S)((?:[^\s,]+, ){2}[^\s,]+)((?:, [^\s,]+)+) and [^\s,]+")
LEFT_OUT = re.compile(r"; and \d+ more\b")
WORD = re.compile(r"[^\s,;]+")


def shortened(text: str, limit: int = LONGEST_TEXT) -> str:
    """For text from outside, where it enters."""
    return text if len(text) <= limit else text[: limit - 1] + "…"


def printable(text: str, limit: int = LONGEST_TEXT) -> str:
    """Spell out control characters, which could forge a log line or drive a terminal."""
    shown = "".join(
        char if char.isprintable() else char.encode("unicode_escape").decode()
        for char in text[: limit + 1]
    )
    return shortened(shown, limit)


def storable(text: str) -> str:
    return printable(text, LONGEST_STORED if text.isascii() else LONGEST_STORED // 2)


def joined(reasons: Iterable[str]) -> str:
    return SEPARATOR.join(dict.fromkeys(reasons))


def waiting_for_pods(pods: Sequence[object], verb: str) -> list[str]:
    """Pods that are awaited for the same thing share a clause."""
    names = " and ".join(filter(None, [", ".join(map(str, pods[:-1])), *map(str, pods[-1:])]))
    return [f"waiting for {'pods' if pods[1:] else 'pod'} {names} to {verb}"] if pods else []


def is_news(text: str, before: str) -> bool:
    """It differs, and by more than that a list which is still long has shrunk."""
    clauses = text.count(SEPARATOR) + 1
    is_long = clauses + text.count(", ") + text.count(" and ") > MOST_SHOWN
    is_same_wait = clauses > MOST_SHOWN or clauses == before.count(SEPARATOR) + 1
    has_shrunk = {*WORD.findall(text)} <= {*WORD.findall(before)}
    return text != before and not (is_long and is_same_wait and has_shrunk)


def fitted(texts: Sequence[str], room: int = LONGEST_STORED) -> list[str]:
    """The latest stay complete. Once they fill this many bytes, the earlier ones are made brief."""
    kept: list[str] = []
    for text in reversed(texts):
        room -= len(text.encode())
        kept.append(brief(text) if kept and room < 0 else text)
    return kept[::-1]


def summary(reasons: list[str], most: int = MOST_SHOWN) -> str:
    """Only for people."""
    distinct = list(dict.fromkeys(reasons))
    rest = len(distinct) - most
    return SEPARATOR.join(distinct[:most]) + (f"; and {rest} more" if rest > 0 else "")


def brief(text: str, most: int = MOST_SHOWN) -> str:
    """Shortens a complete "a; b; c; d" for people, and any long list of names in it."""
    text = MANY_NAMES.sub(lambda names: f"{names[1]} and {names[2].count(',') + 1} more", text)
    return printable(text if LEFT_OUT.search(text) else summary(text.split(SEPARATOR), most))


def first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    field_path = ".".join(str(part) for part in problem["loc"])
    return f"{field_path}: {problem['msg'].removeprefix('Value error, ')}".removeprefix(": ")
