"""Gets an EKS cluster's address, and a bearer token for it."""

import base64
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import boto3
from botocore.auth import SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.exceptions import BotoCoreError

from handover.aws.api import Aws
from handover.errors import ClusterUnavailable, Unavailable

if TYPE_CHECKING:
    from types_boto3_eks.type_defs import ClusterTypeDef

# A token lasts 15 minutes from its signing.
TOKEN_REUSE_SECONDS = 600
STS_SUFFIXES = {"aws-cn": "amazonaws.com.cn", "aws-eusc": "amazonaws.eu"}


@dataclass(frozen=True)
class Endpoint:
    url: str
    certificate: str
    authentication_mode: str


def describe_cluster(aws: Aws, name: str) -> Endpoint:
    try:
        cluster: ClusterTypeDef = aws.call("eks", "DescribeCluster", name=name).get("cluster", {})
    except Unavailable as error:
        raise ClusterUnavailable(str(error), error.code) from error
    if "endpoint" not in cluster:
        raise ClusterUnavailable(f"EKS gives no endpoint for cluster {name}")
    return Endpoint(
        url=cluster["endpoint"],
        certificate=base64.b64decode(cluster["certificateAuthority"]["data"]).decode(),
        authentication_mode=cluster.get("accessConfig", {}).get("authenticationMode", "CONFIG_MAP"),
    )


class Tokens:
    """Signs locally. The cluster, not this process, calls STS."""

    def __init__(self, session: boto3.Session, cluster: str, clock: Callable[[], float]) -> None:
        self._session = session
        self._cluster = cluster
        self._clock = clock
        self._token = ""
        self._signed_at = 0.0

    def get(self, fresh: bool = False) -> str:
        if fresh or not self._token or self._clock() - self._signed_at >= TOKEN_REUSE_SECONDS:
            try:
                self._token, self._signed_at = self._sign(), self._clock()
            except BotoCoreError as error:
                raise ClusterUnavailable(f"cannot sign an EKS token: {error}") from error
        return self._token

    def _sign(self) -> str:
        region = self._session.region_name
        suffix = STS_SUFFIXES.get(self._session.get_partition_for_region(region), "amazonaws.com")
        request = AWSRequest(
            method="GET",
            url=f"https://sts.{region}.{suffix}/?Action=GetCallerIdentity&Version=2011-06-15",
            headers={"x-k8s-aws-id": self._cluster},
        )
        credentials = self._session.get_credentials()
        frozen = credentials.get_frozen_credentials() if credentials else None
        SigV4QueryAuth(frozen, "sts", region, expires=60).add_auth(request)
        return "k8s-aws-v1." + base64.urlsafe_b64encode(request.url.encode()).decode().rstrip("=")
