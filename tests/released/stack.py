"""Lists what a deployment is known by: the construct, logical ids, outputs, metrics and events."""

import inspect
from tempfile import TemporaryDirectory

from handover.model.action import Outcome
from handover.model.notifications import Kind
from handover.telemetry import Metric
from tests.cdk.conftest import DEFAULTS


def construct_and_ids():
    import aws_cdk as cdk

    from handover_cdk import NodeHandover

    with TemporaryDirectory() as folder:
        app = cdk.App(outdir=folder)
        construct = NodeHandover(cdk.Stack(app, "NodeHandover"), "Handover", **DEFAULTS)
        template = app.synth().get_stack_by_name("NodeHandover").template
    yield from (f"keyword {name}" for name in inspect.signature(NodeHandover.__init__).parameters)
    yield from (f"attribute {name}" for name in sorted(vars(construct)) if name[0] != "_")
    for name, resource in sorted(template["Resources"].items()):
        yield f"resource {name} {resource['Type']}"
    yield from (f"output {name}" for name in sorted(template["Outputs"]))


def metrics_and_events():
    yield from (f"metric {name}" for name in (*Metric, *Outcome))
    yield from (f"event {kind}" for kind in Kind)
