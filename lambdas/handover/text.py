"""Keeps text from messages and from the cluster inert wherever it is shown."""


def printable(text: str, limit: int = 1000) -> str:
    """Spell out control characters, which could forge a log line or drive a terminal."""
    shown = "".join(
        char if char.isprintable() else char.encode("unicode_escape").decode()
        for char in text[: limit + 1]
    )
    return shown if len(shown) <= limit else shown[: limit - 1] + "…"


def summary(reasons: list[str], most: int = 3) -> str:
    distinct = list(dict.fromkeys(reasons))
    rest = len(distinct) - most
    return "; ".join(distinct[:most]) + (f"; and {rest} more" if rest > 0 else "")
