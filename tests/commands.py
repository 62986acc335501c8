"""Runs the installed `handover` entry point."""

import asyncio
import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

HANDOVER = str(Path(sys.executable).with_name("handover"))


@dataclass
class Finished:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


async def handover(lab, *arguments, stdin=b"", **variables):
    """A variable that is set to None is removed."""
    environment = os.environ | (lab.environment() if lab else {}) | variables
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        HANDOVER, *map(str, arguments), stdin=pipe, stdout=pipe, stderr=pipe,
        env={name: value for name, value in environment.items() if value is not None},
    )  # fmt: skip
    try:
        out, err = await asyncio.wait_for(process.communicate(stdin), 120)
    except TimeoutError:
        process.kill()
        raise
    assert b"Traceback" not in err, err.decode()
    return Finished(process.returncode, out.decode(), err.decode())


def show_logs(lab):
    """pytest shows them only if the test fails."""
    for entry in lab.serverless.logs:
        print(entry["timestamp"][14:23], entry.get("instance_id", "")[-3:], entry["message"])
    print(*(line for line in lab.serverless.output if not line.startswith("{")), sep="\n")
