"""The SNS topic for notifications."""

import json
from collections.abc import Mapping

from handover.aws.api import Aws


def publish(aws: Aws, topic: str, message: object, attributes: Mapping[str, list[str]]) -> None:
    lists = {
        name: {"DataType": "String.Array", "StringValue": json.dumps(sorted(set(values)))}
        for name, values in attributes.items()
    }
    aws.call("sns", "Publish", TopicArn=topic, Message=json.dumps(message), MessageAttributes=lists)
