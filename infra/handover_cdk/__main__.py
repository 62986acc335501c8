"""Synthesizes the `NodeHandover` stack from CDK context."""

import argparse
import json
import os
import shutil
import sys
from pathlib import Path

from handover.deployment import DEFAULT_STACK
from handover.errors import HandoverError, SettingsError
from handover_cdk.settings import StackSettings

# The CDK CLI's other context keys all contain one of these characters.
FOREIGN_MARKS = "@:/."
CDK_KEYS = ("acknowledged-issue-numbers", "cli-telemetry", "availability-zones", "cdk-migrate")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m handover_cdk", description=__doc__)
    parser.add_argument("-c", "--context", action="append", default=[], metavar="KEY=VALUE")
    try:
        synthesize(our_context(parser.parse_args().context))
    except HandoverError as error:
        sys.exit(str(error))


def our_context(pairs: list[str]) -> dict[str, object]:
    context = json.loads(os.environ.get("CDK_CONTEXT_JSON", "{}"))
    if overflow := os.environ.get("CONTEXT_OVERFLOW_LOCATION_ENV"):
        context |= json.loads(Path(overflow).read_text())
    for key, separator, value in (pair.partition("=") for pair in pairs):
        if not separator:
            raise SettingsError(f"The setting {key} has no value: write -c {key}=VALUE.")
        context[key] = value
    return {
        key: value
        for key, value in context.items()
        if key not in CDK_KEYS and not any(mark in key for mark in FOREIGN_MARKS)
    }


def synthesize(context: dict[str, object]) -> None:
    settings = StackSettings.parse(context)
    if not shutil.which(os.environ.get("JSII_NODE", "node")):
        raise HandoverError("CDK needs Node.js 22 or newer on the PATH.")
    try:
        import aws_cdk as cdk
    except ModuleNotFoundError:
        raise HandoverError("CDK is missing: install node-handover with its cdk extra.") from None
    from handover_cdk.construct import NodeHandover

    app = cdk.App(outdir=os.environ.get("CDK_OUTDIR", "cdk.out"))
    description = "Replaces EKS nodes in Auto Scaling groups without failing a request"
    stack = cdk.Stack(app, DEFAULT_STACK, description=description)
    NodeHandover(stack, "Handover", **settings.model_dump())
    app.synth()


if __name__ == "__main__":
    main()
