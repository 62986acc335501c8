"""Runs the command in this process, against a world in virtual time."""

import io
import json
from unittest.mock import patch

from typer.testing import CliRunner

from handover.errors import HandoverError, Unavailable
from handover.outside import Outside
from handover_cdk.deployment import Deployment
from handover_cli.connection import Connection
from handover_cli.main import app
from handover_cli.options import DEFAULT_STACK
from handover_cli.stacks import Found
from handover_lab.aws.basics import AwsError
from tests.commands import Finished
from tests.simulation.workers import WIRING, Process


class Simulated(Connection):
    """Adds the calls that only the command makes to those that the simulation answers."""

    def __init__(self, world, dead_letters=()):
        self._world, self._process, self._letters = world, Process(world), dead_letters
        self.aws = self.patient_aws = self
        self.also_lists()
        self.autoscaling = self.services().autoscaling

    def also_lists(self, *groups):
        settings = self._world.settings
        listed = {"auto_scaling_groups": (*settings.auto_scaling_groups, *groups)}
        self.deployment = Deployment(
            settings=settings.overridden(listed), wiring=WIRING, workers={"sweep": "sweep"}
        )

    @property
    def found(self):
        return Found(DEFAULT_STACK, DEFAULT_STACK, self.deployment)

    def services(self, settings=None):
        world, settings = self._world, self.deployment.settings
        return Outside(settings, WIRING, self, self, world, world.clock, shares_reads=False)

    def request(self, method, path, query=None, body=None):
        return self._process.request(method, path, query, body)

    def call(self, service, operation, /, **parameters):
        match operation:
            case "Invoke":
                return {"Payload": io.StringIO(json.dumps({"problems": [], "warnings": []}))}
            case "GetQueueAttributes":
                return {"Attributes": dict.fromkeys(parameters["AttributeNames"], "0")}
            case "ReceiveMessage":
                letters, self._letters = self._letters, []
                return {
                    "Messages": [{"MessageId": b, "Body": b, "ReceiptHandle": b} for b in letters]
                }
            case "ChangeMessageVisibility":
                return {}
            case _ if operation.startswith(("Complete", "Cancel", "Rollback", "Terminate")):
                # The promises are Handover's, and an operator may do what they forbid.
                try:
                    return self._world.account.call(service, operation, parameters)
                except AwsError as error:
                    raise Unavailable(str(error), error.code) from None
        return self._process.call(service, operation, **parameters)


def handover(world, command, *, connection=None, stdin=None):
    """While the command sleeps, the world runs."""
    connection = connection or Simulated(world)
    with (
        patch("handover_cli.connection.Connection", lambda *_: connection),
        patch("time.sleep", world.run),
    ):
        result = CliRunner().invoke(app, command.split(), stdin)
    if isinstance(result.exception, HandoverError):
        return Finished(2, result.stdout, f"{result.stderr}{result.exception}")
    if result.exception and not isinstance(result.exception, SystemExit):
        raise result.exception
    return Finished(result.exit_code, result.stdout, result.stderr)
