"""Calls another of the stack's Lambdas, and waits for its answer."""

import json
from typing import Any

from botocore.config import Config

from handover.aws.api import Aws
from handover.errors import Unavailable

# A little longer than the function can run, and no second try that would run it twice.
INVOKE_CONFIG = Config(connect_timeout=5, read_timeout=75, retries={"total_max_attempts": 1})


def invoke(aws: Aws, function: str, event: dict[str, Any]) -> dict[str, Any]:
    reply = aws.call("lambda", "Invoke", FunctionName=function, Payload=json.dumps(event))
    answer: dict[str, Any] = json.load(reply["Payload"])
    if "FunctionError" in reply:
        name = function.rpartition(":function:")[2]
        raise Unavailable(f"function {name} failed: {answer.get('errorMessage')}", "FunctionError")
    return answer
