"""A stack that holds Handover and nothing else."""

import aws_cdk as cdk
from constructs import Construct

from handover_cdk.construct import SUFFIX_CONTEXT, NodeHandover, suffix_at
from handover_cdk.deployment import STACK_DESCRIPTION
from handover_cdk.targets import Target

CONSTRUCT_ID = "Handover"
DOCUMENTED_OUTPUTS = ("AlarmTopic", "RbacName", "RollbackAlarm")


def add_stack(app: cdk.App, target: Target) -> None:
    stack = cdk.Stack(
        app,
        target.id,
        stack_name=target.name,
        env=cdk.Environment(account=target.account, region=target.region),
        description=STACK_DESCRIPTION,
    )
    if not target.settings:  # Deploying an empty stack would delete the real one.
        cdk.Annotations.of(stack).add_error("The setting cluster_name is missing.")
        return
    if target.id != target.name:
        # The hooks' marks and the RBAC's name must not depend on what else the app deploys.
        if_alone = Construct(cdk.Stack(cdk.App(outdir=app.outdir), target.name), CONSTRUCT_ID)
        stack.node.set_context(SUFFIX_CONTEXT, suffix_at(if_alone))
    handover = NodeHandover(stack, CONSTRUCT_ID, **target.settings.model_dump())
    # The construct's own outputs have hashes in their keys. They stay for those who read them.
    for key in DOCUMENTED_OUTPUTS:
        output = handover.node.find_child(key)
        assert isinstance(output, cdk.CfnOutput)
        cdk.CfnOutput(stack, key, value=output.value, description=output.description)
