"""Reads messages in the forms in which people have saved them."""

import json
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from handover.errors import HandoverError, MalformedMessage
from handover.inbox import parse as message_parser
from handover.model.notice import Irrelevant, Notice

LARGEST_INPUT_BYTES = 10 * 1024 * 1024
DEEPEST_NESTING = 40
# The closing quote is optional, so that an unterminated string is scanned only once.
STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*+"?|[\[\]{}]', re.DOTALL)
# Where Lambda events and the AWS CLI keep their messages, and a message's text.
LISTS = ("Records", "Messages")
BODIES = ("body", "Body", "Sns")
# Joined files bring their byte-order marks along, and DOS ends a file with Ctrl-Z.
BETWEEN_VALUES = re.compile(r"[\s\ufeff\x1a]*")


@dataclass(frozen=True)
class Saved:
    place: str
    content: Notice | Irrelevant


def read(source: str) -> list[Saved]:
    """Reads every message or none, so that half a file is never acted on. "-" is standard input."""
    name = "standard input" if source == "-" else source
    if source == "-":
        data = sys.stdin.buffer.read(LARGEST_INPUT_BYTES + 1)
    else:
        with Path(source).open("rb") as file:
            data = file.read(LARGEST_INPUT_BYTES + 1)
    try:
        return parse(data)
    except MalformedMessage as error:
        raise HandoverError(f"Cannot read {name}: {error}.") from None


def parse(data: bytes) -> list[Saved]:
    if len(data) > LARGEST_INPUT_BYTES:
        raise MalformedMessage("it is over the limit of 10 MB")
    text = _decode(data).replace("\r\n", "\n").replace("\r", "\n")
    _refuse_deep_nesting(text)
    messages = [saved for line, value in _values(text) for saved in _unwrap(value, f"line {line}")]
    if not messages:
        raise MalformedMessage("it holds no message")
    return messages


def _decode(data: bytes) -> str:
    encoding = json.detect_encoding(data)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        place = f"line {line}, byte {error.start + 1}"
        raise MalformedMessage(f"{place}: not {encoding.upper()} text; save it as UTF-8") from None


def _refuse_deep_nesting(text: str) -> None:
    depth = 0
    for match in STRING_OR_BRACKET.finditer(text):
        first = text[match.start()]
        depth += (first in "[{") - (first in "]}")
        if depth > DEEPEST_NESTING:
            line = text.count("\n", 0, match.start()) + 1
            raise MalformedMessage(f"nested deeper than {DEEPEST_NESTING} levels at line {line}")


def _values(text: str) -> Iterator[tuple[int, object]]:
    """Yields consecutive JSON values, which covers JSON Lines and pretty-printed files alike."""
    decoder = json.JSONDecoder(object_pairs_hook=_refuse_repeats)
    start, end, line = 0, 0, 1
    while (gap := BETWEEN_VALUES.match(text, end)) and gap.end() < len(text):
        line += text.count("\n", start, gap.end())
        start = gap.end()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            problem = f"{error.msg.removesuffix(' at')}, at {text[error.pos : error.pos + 12]!r}"
            raise MalformedMessage(
                f"line {error.lineno}, column {error.colno}: not JSON ({problem})"
            ) from None
        except ValueError as error:
            raise MalformedMessage(f"line {line}: {error}") from None
        yield line, value


def _refuse_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    seen: dict[str, object] = {}
    for key, value in pairs:
        if seen.setdefault(key, value) != value:
            raise ValueError(f"the key {key!r} has two different values")
    return seen


def _unwrap(value: object, place: str) -> Iterator[Saved]:
    if isinstance(value, list):
        for number, item in enumerate(value, start=1):
            yield from _unwrap(item, f"{place}, item {number}")
    elif isinstance(value, dict) and (
        key := next((k for k in (*LISTS, *BODIES) if k in value), None)
    ):
        yield from _unwrap(value[key], f"{place}, {key}")
    else:
        # A string is a message body, as `--query Messages[].Body` prints them.
        body = (
            value
            if isinstance(value, str)
            else json.dumps(value, ensure_ascii=False, separators=(",", ":"))
        )
        try:
            yield Saved(place, message_parser.parse(body))
        except MalformedMessage as error:
            raise MalformedMessage(f"{place}: {error}") from None
