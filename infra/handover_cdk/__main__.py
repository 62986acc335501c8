"""Synthesizes the `NodeHandover` stack, or one for each of `clusters`, from CDK context."""

import argparse
import json
import os
import shutil
import sys
from pathlib import Path

from handover.errors import HandoverError, SettingsError
from handover_cdk import targets

# The CDK CLI's other context keys all contain one of these characters.
FOREIGN_MARKS = "@:/."
BUNDLING_KEY = "aws:cdk:bundling-stacks"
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
    wanted = targets.read(context, needs_settings=_builds_a_template())
    if not shutil.which(os.environ.get("JSII_NODE", "node")):
        raise HandoverError("CDK needs Node.js 22 or newer on the PATH.")
    try:
        import aws_cdk as cdk
    except ModuleNotFoundError:
        raise HandoverError("CDK is missing: install node-handover with its cdk extra.") from None
    from handover_cdk.standalone import add_stack

    app = cdk.App(outdir=os.environ.get("CDK_OUTDIR", "cdk.out"))
    for target in wanted:
        with targets.blaming(target.entry):
            add_stack(app, target)
    app.synth()


def _builds_a_template() -> bool:
    """For `bootstrap`, `list` and `destroy`, the CDK CLI says that no stack is to be bundled."""
    return bool(json.loads(os.environ.get("CDK_CONTEXT_JSON", "{}")).get(BUNDLING_KEY, True))


if __name__ == "__main__":
    main()
