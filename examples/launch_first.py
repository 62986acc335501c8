"""An app in which a change to the nodes starts a launch-first instance refresh, under Handover.

    cdk deploy --app "python3 examples/launch_first.py"

It stands for your own app: the cluster, the subnets and the launch template are imported by id.
"""

import aws_cdk as cdk
from aws_cdk import aws_autoscaling as autoscaling
from aws_cdk import aws_ec2 as ec2

from handover_cdk import NodeHandover


def build(app: cdk.App) -> cdk.Stack:
    stack = cdk.Stack(app, "ShopNodes")
    vpc = ec2.Vpc.from_vpc_attributes(
        stack,
        "Vpc",
        vpc_id="vpc-0123456789abcdef0",
        availability_zones=["eu-west-1a", "eu-west-1b"],
        private_subnet_ids=["subnet-0123456789abcdef0", "subnet-0123456789abcdef1"],
    )
    template = ec2.LaunchTemplate.from_launch_template_attributes(
        stack, "Template", launch_template_id="lt-0123456789abcdef0", version_number="7"
    )
    workers = autoscaling.AutoScalingGroup(
        stack,
        "Workers",
        vpc=vpc,
        launch_template=template,
        min_capacity=3,
        max_capacity=6,
        # The launch hook has already waited for the node to be healthy.
        default_instance_warmup=cdk.Duration.seconds(30),
    )
    resource = workers.node.default_child
    assert isinstance(resource, autoscaling.CfnAutoScalingGroup)
    resource.add_override("UpdatePolicy", {"AutoScalingInstanceRefresh": {"Strategy": "Rolling"}})

    NodeHandover(
        stack,
        "Handover",
        cluster_name="shop",
        # Given the object, Handover makes every replacement launch first: those of a refresh,
        # and those for failed health checks too.
        auto_scaling_groups=[workers],
        # CloudFormation answers a cancelled refresh with another that rolls back. If Handover
        # cancelled that one too, the stack would be stuck.
        stop_refresh_on_failure=False,
    )
    return stack


if __name__ == "__main__":
    application = cdk.App()
    build(application)
    application.synth()
