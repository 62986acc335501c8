"""What clients look up: EKS's cluster, Lambda's quota and CloudFormation's stacks."""

import base64
from dataclasses import dataclass, field
from datetime import UTC, datetime

from handover_lab.aws.basics import CLUSTER, AwsError, Reply, page, stack_id


@dataclass
class Eks:
    endpoint: str
    certificate: str
    authentication_mode: str = "API"
    exists: bool = True
    others: set[str] = field(default_factory=set)  # These other clusters can only be described.

    def describe_cluster(self, request: Reply) -> Reply:
        if request["name"] not in self.others | ({CLUSTER} if self.exists else set()):
            message = f"No cluster found for name: {request['name']}."
            raise AwsError("ResourceNotFoundException", message, 404)
        return {
            "cluster": {
                "name": request["name"],
                "endpoint": self.endpoint,
                "certificateAuthority": {
                    "data": base64.b64encode(self.certificate.encode()).decode()
                },
                "accessConfig": {"authenticationMode": self.authentication_mode},
            }
        }


@dataclass
class Quotas:
    concurrency: int = 1000

    def get_account_settings(self, request: Reply) -> Reply:
        return {"AccountLimit": {"UnreservedConcurrentExecutions": self.concurrency}}


@dataclass
class Stacks:
    outputs: dict[str, list[Reply]] = field(default_factory=dict)
    status: str = "CREATE_COMPLETE"

    def describe_stacks(self, request: Reply) -> Reply:
        if "StackName" not in request:
            return self._page("Stacks", request)
        name = stack_id(request["StackName"]).split("/")[1]
        if name not in self.outputs:
            raise AwsError("ValidationError", f"Stack with id {name} does not exist")
        return {"Stacks": [self._described(name)]}

    def list_stacks(self, request: Reply) -> Reply:
        return self._page("StackSummaries", request)

    def _page(self, key: str, request: Reply) -> Reply:
        stacks = [self._described(name) for name in self.outputs]
        return page(stacks, key, "NextToken", request.get("NextToken"), 100)

    def _described(self, name: str) -> Reply:
        stack = {"StackName": name, "StackStatus": self.status, "Outputs": self.outputs[name]}
        return stack | {"CreationTime": datetime.now(UTC)}
