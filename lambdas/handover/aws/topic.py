"""The SNS topic for notifications."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from handover.aws.api import Aws


def publish(
    aws: Aws, topic: str, message: Mapping[str, Any], attributes: Mapping[str, Sequence[str]]
) -> None:
    aws.call(
        "sns",
        "Publish",
        TopicArn=topic,
        Message=json.dumps(message),
        MessageAttributes={
            name: {"DataType": "String.Array", "StringValue": json.dumps(sorted(set(values)))}
            for name, values in attributes.items()
        },
    )
