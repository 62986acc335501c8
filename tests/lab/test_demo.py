import json
import os
import re
import signal
import subprocess
import time
from contextlib import nullcontext
from io import StringIO
from pathlib import Path

import pytest
from rich.console import Console

from handover.model.action import Action, Entry, Phase, Transition
from handover_lab import demo, report, results, waits
from handover_lab.network.traffic import Failure, Traffic
from handover_lab.runs import Run
from handover_lab.scenarios import SCENARIOS
from tests.commands import HANDOVER


def children(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


@pytest.mark.lab
@pytest.mark.long
def test_the_demo_fails_requests_without_hooks_and_none_with_handover(tmp_path):
    finished = subprocess.run(
        [HANDOVER, "demo", "--json"], capture_output=True, text=True, cwd=tmp_path
    )

    assert finished.returncode == 0, finished.stdout + finished.stderr
    counts = json.loads(finished.stdout.splitlines()[-1])
    assert counts["without"]["failed"] > 0
    assert counts["with"]["failed"] == 0
    page = (tmp_path / "handover-demo.html").read_text()
    assert f"0 of {counts['with']['sent']} requests failed" in page
    assert re.search("HTTP 50[23] at web", page.partition("<svg")[0])
    assert "http" not in page
    assert set(re.findall(r"<title>([a-z ]+): [\d.]+ s<", page)) <= set(report.MEANINGS)
    assert page.count("<title>kubectl: ") == 3
    assert "kubectl drain exited" not in page
    nodes = re.findall(r"i-\w+, (joining|leaving): [\d.]+ s\n", finished.stdout)
    assert re.search(r"[\d.]+ s  waiting for ", finished.stdout)
    assert sorted(nodes) == ["joining"] * 3 + ["leaving"] * 3


# The demo turns SIGTERM into SIGINT, so one case covers both paths.
@pytest.mark.lab
@pytest.mark.parametrize(
    "interruption", [pytest.param(signal.SIGINT, marks=pytest.mark.soak), signal.SIGTERM]
)
def test_an_interrupted_demo_leaves_nothing_behind(tmp_path, interruption):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "cwd": tmp_path}
    with subprocess.Popen(
        [HANDOVER, "demo"], env=os.environ | {"TMPDIR": str(tmp_path)}, **options
    ) as process:
        next(line for line in process.stdout if "No hooks" in line)
        time.sleep(1)
        started = children(process.pid)
        process.send_signal(interruption)
        _, complaints = process.communicate(timeout=30)

    assert len(started) == 4
    assert [pid for pid in started if Path(f"/proc/{pid}").exists()] == []
    assert list(tmp_path.iterdir()) == []
    assert process.returncode != 0
    assert "Traceback" not in complaints


def test_the_list_describes_every_scenario():
    listed = subprocess.check_output([HANDOVER, "demo", "--list"], text=True)

    assert all(name in listed and each.description in listed for name, each in SCENARIOS.items())


def recorded(failed=0, seconds=20, **fields):
    failures = [Failure(1, "web", "HTTP 502")] * failed
    return Run(Traffic({}, sent=120 * seconds, failures=failures, ended_at=seconds), **fields)


def departure(*timeline, ended_at=None):
    return Action(
        instance_id="i-1",
        sequence=1,
        transition=Transition.TERMINATE,
        group="workers",
        wait_state="Terminating:Wait",
        started_at=0,
        phase=Phase.DRAIN,
        phase_started_at=0,
        ended_at=ended_at,
        timeline=[Entry(at=at, phase=Phase.DRAIN, text=text) for at, text in timeline],
    )


@pytest.fixture
def replay(monkeypatch, tmp_path):
    """Shows three recorded runs, and returns the verdict, the terminal's text and the page."""

    def show(without, drain, handover):
        async def run(plane, scenario, *, hooks, kubectl_drain):
            return drain if kubectl_drain else handover if hooks else without

        monkeypatch.setattr(demo, "ControlPlane", nullcontext)
        monkeypatch.setattr(demo.runs, "run", run)
        console = Console(file=StringIO(), width=240, force_terminal=False)
        passed = demo.demo(console, "refresh", tmp_path / "report.html", as_json=True)
        return passed, console.file.getvalue(), (tmp_path / "report.html").read_text()

    return show


def test_the_result_comes_first_and_then_the_waits(replay, capsys):
    node = waits.NodeWaits("i-1", "leaving", 6, {"waiting for web to drain": 4.5})

    passed, text, page = replay(recorded(300, 12), recorded(1, 25), recorded(0, 31, waits=[node]))

    headline = (
        "With Handover, no request failed. With kubectl drain, 1 request failed. "
        "With no hooks, 300 requests failed."
    )
    assert passed
    assert [" ".join(line.split()) for line in text.splitlines()[4:] if line][:8] == [
        headline,
        "Run Failed requests Sent Seconds",
        "No hooks 300 1440 12",
        "With kubectl drain 1 3000 25",
        "With Handover 0 3720 31",
        "What each node waited for, in Handover's words:",
        "i-1, leaving: 6.0 s",
        "4.5 s waiting for web to drain",
    ]
    words = " ".join(re.sub("<[^>]+>", " ", page.partition("</style>")[2]).split())
    assert words.startswith(headline)
    assert "With kubectl drain 1 3000 25" in words
    assert "i-1, leaving: 6.0 s (i-1) 4.5 s waiting for web to drain" in words
    assert page.rindex("</svg>") < page.index("<table") < page.index("waiting for web")
    figures = json.loads(capsys.readouterr().out)
    assert figures["drain"] == {"sent": 3000, "failed": 1, "seconds": 25}


@pytest.mark.parametrize(
    ("without", "drain", "remarks"),
    [
        (recorded(9), recorded(1), []),
        (recorded(9), recorded(), ["In this run, kubectl drain was enough."]),
        (recorded(), recorded(), ["This run needed no hook."]),
        (recorded(9), recorded(violations=["no DNS"]), ["With kubectl drain: no DNS."]),
    ],
)
def test_a_rival_gets_its_due_and_never_decides_the_exit_code(replay, without, drain, remarks):
    passed, text, page = replay(without, drain, recorded())

    assert passed
    assert results.remarks({"No hooks": without, "With kubectl drain": drain}) == remarks
    assert all(remark in text and remark in page for remark in remarks)


@pytest.mark.parametrize(
    ("handover", "sentence"),
    [
        (recorded(2), "With Handover, 2 requests failed."),
        (recorded(violations=["no DNS"]), "With Handover, no request failed, but something else"),
    ],
)
def test_a_fault_with_handover_is_said_and_fails_the_demo(replay, handover, sentence):
    passed, text, page = replay(recorded(9), recorded(), handover)

    assert not passed
    assert sentence in text
    assert sentence in page


def test_a_wait_lasts_until_the_next_reason_whatever_news_comes_between():
    action = departure(
        (0, "started in Terminating"),
        (1, "waiting for web to drain"),
        (2, "the instance is now Terminating:Wait"),
        (3, "warning: slow"),
        (5, "evicting 2 pods"),
        (6, "waiting for web to drain"),
        (8, "Drained: drained"),
        ended_at=8,
    )

    reasons = {waits.FIRST_STEP: 1, "waiting for web to drain": 6, "evicting 2 pods": 1}
    assert waits.of_actions([action], 99) == [waits.NodeWaits("i-1", "leaving", 8, reasons)]


def test_an_open_action_waits_until_the_run_ends():
    (node,) = waits.of_actions([departure((1, "waiting for web to drain"))], 10)

    assert (node.seconds, node.reasons) == (
        10,
        {waits.FIRST_STEP: 1, "waiting for web to drain": 9},
    )


def test_a_chart_names_its_nodes_causes_and_only_its_own_phases():
    causes = {2: "ClientOSError", 3: "ServerDisconnectedError", 19.5: "TimeoutError"}
    failures = [Failure(at, "web", cause) for at, cause in causes.items()]
    stages = {"i-a": [(-5, "in service"), (4, "gone")], "i-b": [(1, "booting")]}

    page = report.render("", {"": Run(Traffic({}, failures=failures, ended_at=10), stages)})

    assert re.search(r"2\S+dropped connection at web, 1\S+timeout at web", page)
    assert re.findall(r">(\w+ node \d)<title>(i-\w)", page) == [
        ("old node 1", "i-a"),
        ("new node 2", "i-b"),
    ]
    (caption,) = re.findall("<figcaption>.*", page)
    assert re.findall("</i>([a-z ]+)", caption) == ["booting", "in service"]
    assert re.findall(r'x="([\d.]+)%".*1 failed', page) == ["10.0", "15.0", "95.0"]


def test_text_stays_text(replay):
    markup = "<script>alert(1)</script>[/bold]"
    traffic = Traffic({}, failures=[Failure(1, markup, markup)], ended_at=5)
    node = waits.NodeWaits(markup, "leaving", 1, {markup: 1})
    run = Run(traffic, {markup: [(0, markup)]}, violations=[markup], waits=[node])

    page = report.render(markup, {markup: run})
    _, text, _ = replay(recorded(), recorded(), run)

    assert "<script" not in page
    assert "<td>&lt;script&gt;" in page
    assert text.count(markup) == 3
