"""Keeps text from messages and from the cluster short, and inert wherever it is shown."""

import re

LONGEST_TEXT = 1000
SEPARATOR = "; "
# Five or more names, as in "a, b, c, d and e". The groups are the first three, and the others.
MANY_NAMES = re.compile(r"(?<!\S)((?:[^\s,]+, ){2}[^\s,]+)((?:, [^\s,]+)+) and [^\s,]+")
LEFT_OUT = re.compile(r"; and \d+ more\b")


def shortened(text: str, limit: int = LONGEST_TEXT) -> str:
    """For text from outside, where it enters. An item in the table holds at most 400 KB."""
    return text if len(text) <= limit else text[: limit - 1] + "…"


def printable(text: str, limit: int = LONGEST_TEXT) -> str:
    """Spell out control characters, which could forge a log line or drive a terminal."""
    shown = "".join(
        char if char.isprintable() else char.encode("unicode_escape").decode()
        for char in text[: limit + 1]
    )
    return shortened(shown, limit)


def summary(reasons: list[str], most: int = 3) -> str:
    distinct = list(dict.fromkeys(reasons))
    rest = len(distinct) - most
    return "; ".join(distinct[:most]) + (f"; and {rest} more" if rest > 0 else "")


def brief(text: str, most: int = 3) -> str:
    """Shortens a complete "a; b; c; d" for people, and any long list of names in it."""
    text = MANY_NAMES.sub(lambda names: f"{names[1]} and {names[2].count(',') + 1} more", text)
    return printable(text if LEFT_OUT.search(text) else summary(text.split(SEPARATOR), most))
