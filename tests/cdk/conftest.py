import json
from functools import cache

import pytest

DEFAULTS = {
    "cluster_name": "shop",
    "auto_scaling_groups": "workers",
    "architecture": "x86_64",
    "poll_seconds": 1,
    "propagation_seconds": 2,
}


@pytest.fixture(scope="session")
def new_app(nodejs, tmp_path_factory):
    """Apps write to one folder, so that the bundle is copied only once."""
    import aws_cdk as cdk

    folder = tmp_path_factory.mktemp("cdk.out")
    return lambda: cdk.App(outdir=str(folder))


@pytest.fixture(scope="session")
def synth(new_app):
    """The default stack's template, and the folder that holds its assets."""
    import aws_cdk as cdk

    from handover_cdk import NodeHandover

    @cache
    def synthesize(settings):
        app = new_app()
        stack = cdk.Stack(app, "NodeHandover")
        NodeHandover(stack, "Handover", **DEFAULTS | json.loads(settings))
        return json.dumps(app.synth().get_stack_by_name("NodeHandover").template), app.outdir

    def fresh_copy(**settings):
        template, folder = synthesize(json.dumps(settings, sort_keys=True))
        return json.loads(template), folder

    return fresh_copy
