"""The launch, terminate and sweep Lambdas."""

import logging
from functools import cache
from typing import Any

from aws_lambda_powertools.utilities.batch import (
    BatchProcessor,
    EventType,
    process_partial_response,
)
from aws_lambda_powertools.utilities.data_classes.sqs_event import SQSRecord
from aws_lambda_powertools.utilities.typing import LambdaContext

from handover import inbox
from handover.errors import HandoverError
from handover.model.action import Transition
from handover.outside import Outside
from handover.selftest import checks
from handover.settings import DISCOVERY_MODE, SELF_TEST, SELF_TEST_ALIAS, DiscoveryMode
from handover.sweep import Sweep, hooks
from handover.telemetry import Metric

Event = dict[str, Any]

outside = cache(Outside.from_environment)


def launch(event: Event, context: LambdaContext) -> object:
    return _consume(event, context, Transition.LAUNCH)


def terminate(event: Event, context: LambdaContext) -> object:
    return _consume(event, context, Transition.TERMINATE)


def sweep(event: Event, context: LambdaContext) -> object:
    if _is_self_test(event, context):
        answer = checks.report(checks.self_test(outside(), "sweep"))
        if not (answer["problems"] or _is_by_alias(context)):
            # A new stack's alarm would otherwise go off before the first sweep.
            outside().measure(Metric.SWEEP_SUCCEEDED)
        return answer
    if DISCOVERY_MODE in event:
        return checks.report(hooks.set_mode(outside(), DiscoveryMode(event[DISCOVERY_MODE])))
    return {"problems": Sweep(outside()).run(context.get_remaining_time_in_millis() / 1000)}


def _is_by_alias(context: LambdaContext) -> bool:
    return context.invoked_function_arn.endswith(f":{SELF_TEST_ALIAS}")


def _is_self_test(event: Event, context: LambdaContext) -> bool:
    """An event cannot prove who sent it, but IAM decides by which name a caller may invoke."""
    if event != SELF_TEST and _is_by_alias(context):
        raise HandoverError(f"The alias {SELF_TEST_ALIAS} only runs the self-test.")
    return event == SELF_TEST


def _consume(event: Event, context: LambdaContext, role: Transition) -> object:
    if _is_self_test(event, context):
        return checks.report(checks.self_test(outside(), role))

    def handle(record: SQSRecord) -> None:
        seconds_left = context.get_remaining_time_in_millis() / 1000
        try:
            inbox.receive(outside(), record.body, role, seconds_left)
        except Exception as error:
            text = f"SQS will deliver this message again after {type(error).__name__}: {error}"
            outside().log(logging.ERROR, text, message_id=record.message_id)
            raise

    processor = BatchProcessor(EventType.SQS, raise_on_entire_batch_failure=False)
    return process_partial_response(event, handle, processor, context)
