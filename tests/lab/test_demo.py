import json
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest

from handover_lab import report
from handover_lab.network.traffic import Failure, Traffic
from handover_lab.runs import Run
from handover_lab.scenarios import SCENARIOS
from tests.commands import HANDOVER


def children(pid):
    return [int(found) for found in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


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
    assert "http" not in page
    assert set(re.findall(r"<title>([a-z ]+): [\d.]+ s<", page)) <= set(report.MEANINGS)
    assert not re.search(r"(i-\w+)  drain .*\1  cordon ", finished.stdout, re.S)


@pytest.mark.lab
@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_demo_leaves_nothing_behind(tmp_path, interruption):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "cwd": tmp_path}
    with subprocess.Popen(
        [HANDOVER, "demo"], env=os.environ | {"TMPDIR": str(tmp_path)}, **options
    ) as demo:
        next(line for line in demo.stdout if "No hooks" in line)
        time.sleep(1)
        started = children(demo.pid)
        demo.send_signal(interruption)
        _, complaints = demo.communicate(timeout=30)

    assert len(started) == 4
    assert [pid for pid in started if Path(f"/proc/{pid}").exists()] == []
    assert list(tmp_path.iterdir()) == []
    assert demo.returncode != 0
    assert "Traceback" not in complaints


def test_the_list_describes_every_scenario():
    listed = subprocess.check_output([HANDOVER, "demo", "--list"], text=True)

    assert all(name in listed and found.description in listed for name, found in SCENARIOS.items())


def test_text_stays_text_in_the_report():
    hostile = "<script>alert(1)</script>"
    traffic = Traffic([], failures=[Failure(1, hostile, hostile)], ended_at=5)
    page = report.render(
        hostile, {hostile: Run(traffic, {hostile: [(0, hostile)]}, violations=[hostile])}
    )

    assert "<script" not in page
    assert "&lt;script&gt;" in page
