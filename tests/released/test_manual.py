"""The manual's links lead somewhere, and its sample event can be replayed."""

import re
from pathlib import Path

from typer.testing import CliRunner

from handover_cli.main import app

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def anchors(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
    headings = re.findall(r"^#+ (.*)", prose, re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_every_link_leads_to_a_page_and_a_heading():
    links = [(p, link) for p in PAGES for link in re.findall(r"\]\(([^:)]+)\)", p.read_text())]

    assert len(links) > 50
    assert [(page.name, link) for page, link in links if not leads_somewhere(page, link)] == []


def test_the_sample_event_is_understood():
    (event,) = re.findall(r"```json\n(.*?)```", (ROOT / "docs/commands.md").read_text(), re.S)
    result = CliRunner().invoke(app, ["replay", "--check", "-"], event)

    assert result.stdout == "terminate general i-0123456789abcdef0\n"
