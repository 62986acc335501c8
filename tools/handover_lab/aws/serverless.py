"""Lambda functions as real processes, with their EventBridge rules and SQS mappings."""

import asyncio
import json
import math
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from handover_lab.aws import bootstrap, storage
from handover_lab.aws.basics import AwsError, Reply, arn
from handover_lab.processes import Tasks, tied_to_us, until

SABOTAGE_FILE = Path(__file__).parent.parent / "sabotage.py"
INIT_SECONDS = 30
POLL_SECONDS = 0.04


@dataclass(frozen=True)
class Result:
    payload: Any
    failed: bool = False


@dataclass
class Function:
    name: str
    handler: str
    environment: dict[str, str]
    timeout: float
    output: Callable[[str], None]
    # This interpreter runs bare, with nothing but the code in `code_path`.
    python: Path | None = None
    code_path: str = ""
    removed: tuple[str, ...] = ()
    aliases: set[str] = field(default_factory=set)
    # The context reports this timeout instead, which scales a wait down.
    claimed_timeout: float | None = None
    seconds: float = 0
    invocations: int = 0
    peak_kb: int = 0
    idle: list[asyncio.subprocess.Process] = field(default_factory=list)
    busy: list[asyncio.subprocess.Process] = field(default_factory=list)
    _all: list[asyncio.subprocess.Process] = field(default_factory=list)
    failures: int = 0  # This counts the invocations that raised, exited or timed out.

    @property
    def interpreter(self) -> list[str]:
        if not self.python:
            return [sys.executable, "-P"]
        # Bytecode goes beside the bundle, which must stay as it was built.
        return [str(self.python), "-I", "-S", "-X", f"pycache_prefix={self.code_path}.pyc"]

    async def warm(self) -> None:
        self.idle.append(await self._start())

    async def invoke(self, event: Reply, name_or_arn: str = "") -> Result:
        name = name_or_arn.rpartition(":function:")[2] or self.name
        process = self.idle.pop() if self.idle else await self._start()
        assert process.stdin
        started = time.time()
        self.busy.append(process)
        try:
            allowed = self.timeout if self.claimed_timeout is None else self.claimed_timeout
            request = {
                "event": event,
                "deadline": started + allowed,
                "arn": arn("lambda", f"function:{name}"),
            }
            process.stdin.write(json.dumps(request).encode() + b"\n")
            answer = await self._read(process, self.timeout)
        finally:
            self.busy.remove(process)
        self.seconds += time.time() - started
        self.invocations += 1
        self.failures += answer is None or answer.get("failed", False)
        if answer is None:
            return Result({"errorMessage": "The function exited or timed out"}, failed=True)
        self.idle.append(process)
        return Result(answer["payload"], answer.get("failed", False))

    async def stop(self) -> None:
        for process in self._all:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()
        self._all.clear()
        self.idle.clear()

    async def _start(self) -> asyncio.subprocess.Process:
        script = [bootstrap.__file__, self.code_path, self.handler, str(SABOTAGE_FILE)]
        self._all.append(process := await start_runtime(self, [*script, *self.removed]))
        await self._read(process, INIT_SECONDS)
        return process

    async def _read(self, process: asyncio.subprocess.Process, seconds: float) -> Reply | None:
        assert process.stdout
        try:
            async with asyncio.timeout(seconds):
                async for raw in process.stdout:
                    line = raw.decode(errors="replace").rstrip()
                    if not line.startswith(bootstrap.RESULT_MARK):
                        self.output(line)
                        continue
                    answer: Reply = json.loads(line.removeprefix(bootstrap.RESULT_MARK))
                    self.peak_kb = max(self.peak_kb, answer["peak_kb"])
                    return answer
        except TimeoutError:
            process.kill()
        return None


async def start_runtime(function: Function, script: list[str]) -> asyncio.subprocess.Process:
    return await asyncio.create_subprocess_exec(
        *function.interpreter,
        *script,
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
        env=function.environment,
        limit=2**22,
        **tied_to_us(),
    )


class Serverless:
    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self.functions: dict[str, Function] = {}
        self.rules: dict[str, tuple[Reply, str]] = {}
        self.copies: Callable[[Reply], int] = lambda event: 1  # With no copies, the event is lost.
        self.may_deliver: Callable[[str], bool] = lambda queue_url: True
        self.output: list[str] = []
        self.logs: list[Reply] = []
        self.metrics: list[Reply] = []

    def function(self, name_or_arn: str) -> Function:
        name, _, alias = name_or_arn.rpartition(":function:")[2].partition(":")
        if name not in self.functions or (alias and alias not in self.functions[name].aliases):
            raise AwsError("ResourceNotFoundException", f"Function not found: {name}", 404)
        return self.functions[name]

    def record(self, line: str) -> None:
        self.output.append(line)
        with suppress(ValueError):
            if isinstance(entry := json.loads(line), dict):
                (self.metrics if "_aws" in entry else self.logs).append(entry)

    def publish(self, event: Reply) -> None:
        for pattern, queue_url in self.rules.values():
            is_delivered = matches(pattern, event) and self.may_deliver(queue_url)
            for _ in range(self.copies(event) if is_delivered else 0):
                storage.call(
                    "sqs", "SendMessage", QueueUrl=queue_url, MessageBody=json.dumps(event)
                )

    def schedule(self, function: Function, seconds: float) -> list[asyncio.Task[None]]:
        async def repeat() -> None:
            while True:
                await asyncio.sleep(seconds)
                await function.invoke({"detail-type": "Scheduled Event", "source": "aws.events"})

        return [self._tasks.start(repeat())]

    def connect(
        self, queue_url: str, function: Function, batch: int, workers: int, *, partial: bool = True
    ) -> list[asyncio.Task[None]]:
        turn = asyncio.Lock()  # One idle worker watches the queue, however many there are.
        polls = (self._poll(queue_url, function, batch, partial, turn) for _ in range(workers))
        return list(map(self._tasks.start, polls))

    async def stop(self) -> None:
        for function in self.functions.values():
            await function.stop()

    async def _poll(
        self, url: str, function: Function, batch: int, partial: bool, turn: asyncio.Lock
    ) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            async with turn:
                await until(lambda: storage.has_visible_messages(url), "a message", math.inf)
            reply = storage.call("sqs", "ReceiveMessage", QueueUrl=url, MaxNumberOfMessages=batch)
            if not (messages := reply.get("Messages")):
                continue
            result = await function.invoke({"Records": list(map(_as_record, messages))})
            if result.failed:
                continue
            failures = (result.payload or {}).get("batchItemFailures", ()) if partial else ()
            kept = {failure["itemIdentifier"] for failure in failures}
            for message in (message for message in messages if message["MessageId"] not in kept):
                handle = message["ReceiptHandle"]
                # The message may have become visible again, and gone to another worker.
                with suppress(AwsError):
                    storage.call("sqs", "DeleteMessage", QueueUrl=url, ReceiptHandle=handle)


def matches(pattern: Reply, event: Reply) -> bool:
    return all(
        matches(wanted, event.get(key, {}))
        if isinstance(wanted, dict)
        else event.get(key) in wanted
        for key, wanted in pattern.items()
    )


def _as_record(message: Reply) -> Reply:
    return {
        "messageId": message["MessageId"],
        "receiptHandle": message["ReceiptHandle"],
        "body": message["Body"],
        "attributes": message.get("Attributes", {}),
        "messageAttributes": {},
        "eventSource": "aws:sqs",
    }
