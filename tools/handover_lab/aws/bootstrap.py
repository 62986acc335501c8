"""A stand-in for Lambda's runtime: one event a line in, one result a line out.

It uses the standard library alone, because it also runs under a bare Python with only the bundle.
"""

import gc
import importlib
import json
import os
import runpy
import sys
import time
import traceback
from typing import Any

RESULT_MARK = "lab-result "


class Context:
    aws_request_id = "lab"

    def __init__(self, deadline: float, arn: str) -> None:
        self.invoked_function_arn = arn
        self._deadline = deadline

    def get_remaining_time_in_millis(self) -> int:
        return int((self._deadline - time.time()) * 1000)


def main(code_path: str, handler_name: str, sabotage_file: str, *removed: str) -> None:
    if code_path:
        sys.path.insert(0, code_path)
    module, _, function = handler_name.rpartition(".")
    gc.disable()  # Imports make next to no garbage, and looking for it slows every start.
    handler = getattr(importlib.import_module(module), function)
    gc.freeze()
    gc.enable()
    for mechanism in removed:
        runpy.run_path(sabotage_file)["removing"](mechanism).start()
    _answer({})
    for line in sys.stdin:
        request = json.loads(line)
        try:
            context = Context(request["deadline"], request["arn"])
            _answer({"payload": handler(request["event"], context)})
        except Exception as error:
            traceback.print_exc(file=sys.stdout)
            failure = {"errorMessage": str(error), "errorType": type(error).__name__}
            _answer({"payload": failure, "failed": True})


def _answer(result: dict[str, Any]) -> None:
    with open(f"/proc/{os.getpid()}/status") as status:
        # Unlike getrusage, this does not include the process that we were forked from.
        peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    print(RESULT_MARK + json.dumps(result | {"peak_kb": peak}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
