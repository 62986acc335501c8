"""The loopback endpoint that speaks AWS's wire protocols, and enforces IAM on every call."""

import json
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any
from urllib.parse import parse_qsl
from xml.sax.saxutils import escape

from aiohttp import web
from moto.core.parse import PROTOCOL_PARSERS
from moto.core.serialize import SERIALIZERS
from moto.core.utils import get_service_model

from handover_lab.aws import storage
from handover_lab.aws.account import Account
from handover_lab.aws.basics import NODE_ROLE, REGION, AwsError, Reply, arn, stack_id
from handover_lab.aws.groups import AutoScalingGroup
from handover_lab.aws.iam import LEADING_KEYS, Iam, Role
from handover_lab.aws.serverless import Serverless

CREDENTIAL = re.compile(r"Credential=(\w+)/\d+/[\w-]+/([\w-]+)/")
JSON_SERVICES = {"sqs": "sqs", "dynamodb": "dynamodb", "tagging": "resourcegroupstaggingapi"}
IAM_PREFIXES = {
    "elb": "elasticloadbalancing",
    "elbv2": "elasticloadbalancing",
    "resourcegroupstaggingapi": "tag",
}
# IAM knows these operations by another name.
IAM_ACTIONS = {"Invoke": "InvokeFunction", "SendMessageBatch": "SendMessage"}
REST_OPERATIONS = {"eks": ("DescribeCluster", "name", 2), "lambda": ("Invoke", "FunctionName", 3)}


@dataclass(frozen=True)
class Call:
    at: float
    role: str
    service: str
    operation: str
    parameters: Reply

    @property
    def action(self) -> str:
        operation = IAM_ACTIONS.get(self.operation, self.operation)
        return f"{IAM_PREFIXES.get(self.service, self.service)}:{operation}"


Fault = Callable[[Call], AwsError | None]


class Endpoint:
    def __init__(self, account: Account, iam: Iam, serverless: Serverless) -> None:
        self._account = account
        self._iam = iam
        self._serverless = serverless
        self.calls: list[Call] = []
        self.denied: list[Call] = []
        self.faults: list[Fault] = []
        # The services with these signing names serve only the operator, and answer for themselves.
        self.relays: dict[str, Callable[[str, web.Request, bytes], web.Response]] = {}

    async def handle(self, request: web.Request) -> web.Response:
        credential = CREDENTIAL.search(request.headers.get("Authorization", ""))
        if not credential:
            return web.Response(status=403)
        role = self._iam.roles.get(credential[1])
        body = await request.read()
        if relay := self.relays.get(credential[2]):
            return relay(credential[2], request, body)
        service, operation, parameters = _decode(credential[2], request, body)
        call = Call(time.time(), role.name if role else "", service, operation, parameters)
        self.calls.append(call)
        try:
            self._admit(role, call)
            if service in storage.HANDLERS:
                status, headers, text = storage.dispatch(service, operation, parameters)
                kept = {k: str(v) for k, v in headers.items() if k.lower().startswith("x-amzn-")}
                return web.Response(status=status, headers=kept, text=text)
            if operation == "Invoke":
                function = self._serverless.function(parameters["FunctionName"])
                result = await function.invoke(json.loads(body), parameters["FunctionName"])
                failure = {"X-Amz-Function-Error": "Unhandled"} if result.failed else {}
                return web.json_response(result.payload, headers=failure)
            return _encode(call, self._account.call(service, operation, parameters))
        except AwsError as error:
            return _encode_error(call, error)

    def _admit(self, role: Role | None, call: Call) -> None:
        if role is None:
            raise AwsError("InvalidClientTokenId", "The security token is invalid", 403)
        for fault in self.faults:
            if error := fault(call):
                raise error
        resource, tags = self._resource(call)
        item = call.parameters.get("Item") or call.parameters.get("Key", {})
        context = {LEADING_KEYS: item["pk"]["S"]} if "pk" in item else {}
        for action, on, its_tags, keys in (
            (call.action, resource, tags, context),
            *self._also_needed(call),
        ):
            if not role.allows(action, on, its_tags, keys):
                self.denied.append(call)
                message = f"User: {role.arn} is not authorized to perform: {action} on {on}"
                raise AwsError("AccessDenied", message, 403)
        self._account.kms.check(role, call.service, resource, call.parameters)

    def _also_needed(self, call: Call) -> list[tuple[str, str, dict[str, str], dict[str, str]]]:
        """Auto Scaling checks that the caller could launch the group's template itself."""
        group = self._account.autoscaling.groups.get(
            call.parameters.get("AutoScalingGroupName", "")
        )
        if call.operation != "StartInstanceRefresh" or not group:
            return []
        template = arn("ec2", f"launch-template/{group.template_id}")
        used = {"ec2:LaunchTemplate": template}
        its_own = used | {"ec2:IsLaunchTemplateResource": "true"}
        return [
            ("ec2:RunInstances", template, {}, used),
            ("ec2:RunInstances", arn("ec2", "instance/*"), {}, used),
            ("ec2:RunInstances", f"arn:aws:ec2:{REGION}::image/ami-0123", {}, its_own),
            ("iam:PassRole", NODE_ROLE, {}, {"iam:PassedToService": "ec2.amazonaws.com"}),
        ]

    def _resource(self, call: Call) -> tuple[str, dict[str, str]]:
        given = call.parameters
        match call.service:
            case "sqs":
                return arn("sqs", given["QueueUrl"].rpartition("/")[2]), {}
            case "dynamodb":
                index = f"/index/{given['IndexName']}" if "IndexName" in given else ""
                return arn("dynamodb", f"table/{given['TableName']}{index}"), {}
            case "cloudformation":
                return stack_id(given.get("StackName", "*")), {}
            case "sns":
                return given["TopicArn"], {}
            case "eks":
                return arn("eks", f"cluster/{given['name']}"), {}
            case "lambda" if given:
                name = given["FunctionName"].rpartition(":function:")[2]
                return arn("lambda", f"function:{name}"), {}
            case _ if call.operation.startswith(("Describe", "Get")):
                return "*", {}
            case "elb" | "elbv2":
                name = given.get("TargetGroupArn") or given["LoadBalancerName"]
                if group := self._account.elb.groups.get(name):
                    return group.arn, group.tags
                classic = arn("elasticloadbalancing", f"loadbalancer/{name}")
                return (name if call.service == "elbv2" else classic), {}
        model = self._account.autoscaling
        name = given.get("AutoScalingGroupName") or given.get("Tags", [{}])[0].get("ResourceId", "")
        owner = model.groups.get(name) if name else model.group_of.get(given.get("InstanceId", ""))
        return (owner.arn, owner.tags) if owner else (AutoScalingGroup(name).arn, {})


@cache
def _operation(service: str, name: str) -> Any:
    return get_service_model(service).operation_model(name)


def _decode(signing_name: str, request: web.Request, body: bytes) -> tuple[str, str, Reply]:
    if signing_name in JSON_SERVICES:
        operation = request.headers["X-Amz-Target"].rpartition(".")[2]
        return JSON_SERVICES[signing_name], operation, json.loads(body)
    if request.path.rstrip("/").endswith("/account-settings"):
        return signing_name, "GetAccountSettings", {}
    if signing_name in REST_OPERATIONS:
        operation, key, position = REST_OPERATIONS[signing_name]
        return signing_name, operation, {key: request.path.split("/")[position]}
    values = dict(parse_qsl(body.decode(), keep_blank_values=True))
    service = signing_name
    if service == "elasticloadbalancing":
        service = "elb" if values["Version"] == "2012-06-01" else "elbv2"
    model = _operation(service, values["Action"])
    parser = PROTOCOL_PARSERS["ec2" if service == "ec2" else "query"](model)
    return service, values["Action"], parser.parse({"values": values})


def _speaks_json(call: Call) -> bool:
    return call.service in JSON_SERVICES.values() or call.service in REST_OPERATIONS


def _encode(call: Call, reply: Reply) -> web.Response:
    if _speaks_json(call):
        return web.json_response(reply)
    serializer = SERIALIZERS["ec2" if call.service == "ec2" else "query"]
    encoded = serializer(_operation(call.service, call.operation)).serialize(reply)
    return web.Response(text=encoded["body"], content_type="text/xml")


def _encode_error(call: Call, error: AwsError) -> web.Response:
    if _speaks_json(call):
        body = {"__type": error.code, "message": error.message}
        return web.json_response(
            body, status=error.status, headers={"x-amzn-errortype": error.code}
        )
    detail = f"<Error><Code>{error.code}</Code><Message>{escape(error.message)}</Message></Error>"
    wrapper = "<Response><Errors>{}</Errors></Response>"
    if call.service != "ec2":
        wrapper = "<ErrorResponse>{}</ErrorResponse>"
    return web.Response(text=wrapper.format(detail), status=error.status, content_type="text/xml")
