"""How a command finds its stack."""

import json

import pytest
from typer.testing import CliRunner

from handover.errors import HandoverError, Unavailable
from handover.settings import Wiring
from handover_cdk.deployment import OUTPUT_DESCRIPTION, STACK_DESCRIPTION
from handover_cli import doctor, options
from handover_cli.connection import Connection
from handover_cli.main import app


def stack(name, *clusters, description=STACK_DESCRIPTION, status="CREATE_COMPLETE"):
    wiring = dict.fromkeys(Wiring.model_fields, name)
    records = [
        {"settings": {"cluster_name": c, "auto_scaling_groups": ["general"]}, "wiring": wiring}
        for c in clusters
    ]
    outputs = [
        {
            "OutputKey": f"Key{number}",
            "OutputValue": json.dumps(record | {"workers": {}}),
            "Description": OUTPUT_DESCRIPTION,
        }
        for number, record in enumerate(records)
    ]
    described = {"StackName": name, "StackStatus": status, "TemplateDescription": description}
    return described | {"Outputs": outputs}


class Account:
    """It answers with one stack on each page."""

    def __init__(self, *stacks, readable=None, failure="AccessDenied"):
        self.stacks, self.readable, self.failure, self.asked = stacks, readable, failure, []

    def call(self, service, operation, StackName=None, NextToken="0"):
        if operation == "DescribeStacks":
            self.asked.append(StackName)
            if self.readable is not None and StackName not in self.readable:
                raise Unavailable("refused", self.failure)
        if StackName:
            return {"Stacks": [s for s in self.stacks if s["StackName"] == StackName]}
        key, at = "Stacks" if operation == "DescribeStacks" else "StackSummaries", int(NextToken)
        more = {"NextToken": str(at + 1)} if self.stacks[at + 1 :] else {}
        return {key: self.stacks[at : at + 1]} | more


def connected(account, cluster, name="NodeHandover"):
    connection = Connection(name, None, "eu-west-1", cluster)
    connection.aws = account
    return connection


BROKEN = stack("Broken") | {
    "Outputs": [{"OutputKey": "A", "OutputValue": "{}", "Description": OUTPUT_DESCRIPTION}]
}
STACKS = (
    stack("Network", description=""),
    stack("Gone", status="DELETE_COMPLETE"),
    BROKEN,
    stack("NodeHandover", "blog"),
    stack("NodeHandover-shop", "shop"),
    stack("Platform", "jobs", "mail", description=""),
)


@pytest.mark.parametrize("is_narrow", [False, True])
@pytest.mark.parametrize(("cluster", "name"), [("shop", "NodeHandover-shop"), ("mail", "Platform")])
def test_a_cluster_finds_its_stack_even_if_no_other_may_be_read(cluster, name, is_narrow):
    account = Account(*STACKS, readable=[name] if is_narrow else None)
    found = connected(account, cluster).found

    assert (found.stack, found.deployment.settings.cluster_name) == (name, cluster)
    assert ("Network" in account.asked) == (is_narrow and name == "Platform")
    assert "Gone" not in account.asked


@pytest.mark.parametrize(
    ("account", "name", "sentence"),
    [
        (Account(), "NodeHandover", "No stack in eu-west-1 has a Handover for cluster shop: check"),
        (Account(*STACKS[:4]), "NodeHandover", "for cluster shop, only for blog: check"),
        (Account(*STACKS, readable=[]), "NodeHandover", "No stack that you may read in"),
        (Account(*STACKS, readable=[], failure="Throttling"), "NodeHandover", "refused"),
        (
            Account(*STACKS, stack("Two", "mail", "shop")),
            "NodeHandover",
            "several Handovers: pass --stack NodeHandover-shop or --stack Two/Key1 in place of",
        ),
        (Account(*STACKS), "Platform", "Stack Platform is for cluster jobs, mail, not shop"),
    ],
)
def test_none_several_or_another_clusters_stack_is_an_error(account, name, sentence):
    with pytest.raises(HandoverError, match=sentence):
        _ = connected(account, "shop", name).found


def test_the_variable_gives_way_to_a_cluster_and_is_then_not_repeated(monkeypatch):
    monkeypatch.setenv("HANDOVER_STACK", "Platform")

    assert connected(Account(*STACKS), "shop", "Platform").found.stack == "NodeHandover-shop"
    assert options.where("shop", "Platform", None, None) == ["--cluster", "shop"]
    assert options.where(None, "Platform", None, None) == ["--stack", "Platform"]


@pytest.mark.parametrize(
    ("cluster", "group", "is_covered"),
    [("shop", "general", True), ("shop", "batch", False), ("new", "general", False)],
)
def test_doctor_uses_a_deployment_only_if_it_has_the_groups(cluster, group, is_covered):
    assert doctor.covers(connected(Account(*STACKS), cluster), [group]) == is_covered


def test_an_empty_cluster_does_not_mean_the_default_stack():
    result = CliRunner().invoke(app, ["bypass", "on", "--cluster", ""])

    assert (result.exit_code, "it is empty" in result.stderr) == (2, True)


def test_every_command_with_a_stack_takes_a_cluster():
    parameters = {c.callback.__name__: c.callback.__annotations__ for c in app.registered_commands}

    assert [name for name, p in parameters.items() if ("stack" in p) != ("cluster" in p)] == []


def test_the_help_of_refresh_begins_with_the_usual_options():
    shown = CliRunner().invoke(app, ["refresh", "--help"]).stdout.partition("Arguments:")[2]
    listed = [line.split()[0] for line in shown.splitlines() if line.startswith("  -")]

    assert listed[:3] == ["--template-version", "--outdated", "-y,"]
