"""How far the grants reach that keep a node and tell of a loss."""

from collections import defaultdict

import pytest

from handover.names import CLUSTER_TAG, MANAGED_GROUP_TAG
from handover_lab.aws import intrinsics
from handover_lab.aws.groups import AutoScalingGroup
from handover_lab.aws.iam import Role
from tests.cdk.templates import EVERYTHING, NARROW, statements


def role_in(template, name):
    made = defaultdict(lambda: defaultdict(str))
    return Role(name, intrinsics.resolve(statements(template, f"{name}Role"), made))


@pytest.mark.parametrize("settings", [{}, EVERYTHING, NARROW])
def test_only_named_and_tagged_groups_may_be_updated_and_not_by_a_launch(synth, settings):
    template, _ = synth(**settings)
    roles = [role_in(template, name) for name in ("Launch", "Terminate", "Sweep")]

    def holders(group, tags):
        action, arn = "autoscaling:UpdateAutoScalingGroup", AutoScalingGroup(group).arn
        return [role.name for role in roles if role.allows(action, arn, tags)]

    both, ours = ["Terminate", "Sweep"], {CLUSTER_TAG: "shop"}
    assert holders("workers", {}) == both
    assert holders("other", ours) == (both if settings.get("discover_groups") else [])
    for tags in ({}, {CLUSTER_TAG: "blog"}, ours | {MANAGED_GROUP_TAG: "x"}):
        assert holders("other", tags) == []
