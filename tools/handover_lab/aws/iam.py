"""Roles, their policies, and the check of a signed EKS token."""

import base64
import hashlib
import hmac
import secrets
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import parse_qsl, quote, urlsplit

from handover_lab.aws.basics import ACCOUNT, REGION, Reply

TOKEN_SECONDS = 900
LEADING_KEYS = "dynamodb:LeadingKeys"
KNOWN_KEYS = (
    "aws:ResourceTag/", "ec2:IsLaunchTemplateResource", "ec2:LaunchTemplate",
    "iam:PassedToService", "kms:ViaService", "kms:EncryptionContext:",
)  # fmt: skip
OPERATORS = ("ArnLike", "Bool", "Null", "StringEquals")


@dataclass
class Role:
    name: str
    statements: list[Reply] | None = None  # None allows everything
    cluster_groups: list[str] | None = None  # None has no access entry
    # The API server remembers a token for 10 s, so two roles of one name must not sign the same.
    key: str = field(default_factory=lambda: f"LAB{secrets.token_hex(8).upper()}")

    @property
    def arn(self) -> str:
        return f"arn:aws:iam::{ACCOUNT}:role/{self.name}"

    @property
    def secret(self) -> str:
        return f"dummy-{self.key}"

    def allows(
        self,
        action: str,
        resource: str,
        tags: dict[str, str],
        context: dict[str, str] | None = None,
    ) -> bool:
        if self.statements is None:
            return True
        values = {f"aws:ResourceTag/{key}": value for key, value in tags.items()} | (context or {})
        effects = {
            statement["Effect"]
            for statement in self.statements
            if _any_matches(statement["Action"], action)
            and _any_matches(statement["Resource"], resource)
            and _holds(statement.get("Condition", {}), values)
        }
        return effects == {"Allow"}


@dataclass
class Iam:
    roles: dict[str, Role] = field(default_factory=dict)

    def add(self, role: Role) -> Role:
        self.roles[role.key] = role
        return role

    def named(self, name_or_arn: str) -> Role:
        return next(role for role in self.roles.values() if name_or_arn in (role.name, role.arn))

    def bearer_of(self, token: str, cluster: str) -> Role | None:
        """What EKS's authenticator and STS check between them, written apart from botocore."""
        encoded = token.removeprefix("k8s-aws-v1.")
        if encoded == token or "=" in encoded or len(token) > 4096:
            return None
        try:
            url = urlsplit(base64.urlsafe_b64decode(encoded + "==").decode())
            query = dict(parse_qsl(url.query))
            key, scope = query["X-Amz-Credential"].split("/", 1)
            signed_at = datetime.strptime(query["X-Amz-Date"], "%Y%m%dT%H%M%SZ").replace(tzinfo=UTC)
            role, signature = self.roles[key], query.pop("X-Amz-Signature")
            acceptable = (
                (url.netloc, url.path) == (f"sts.{REGION}.amazonaws.com", "/")
                and query["Action"] == "GetCallerIdentity"
                and query["X-Amz-SignedHeaders"] == "host;x-k8s-aws-id"
                and 0 <= int(query["X-Amz-Expires"]) <= TOKEN_SECONDS
                and time.time() - signed_at.timestamp() < TOKEN_SECONDS
            )
        except (KeyError, ValueError):
            return None
        expected = _signature(role.secret, scope, url.netloc, query, cluster)
        return role if acceptable and signature == expected else None


def _signature(secret: str, scope: str, host: str, query: dict[str, str], cluster: str) -> str:
    def digest(text: str) -> str:
        return hashlib.sha256(text.encode()).hexdigest()

    pairs = "&".join(f"{key}={quote(value, safe='')}" for key, value in sorted(query.items()))
    headers = f"host:{host}\nx-k8s-aws-id:{cluster}\n"
    request = "\n".join(["GET", "/", pairs, headers, query["X-Amz-SignedHeaders"], digest("")])
    signed = "\n".join(["AWS4-HMAC-SHA256", query["X-Amz-Date"], scope, digest(request)])
    key = f"AWS4{secret}".encode()
    for part in (*scope.split("/"), signed):
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex()


def _any_matches(patterns: Any, value: str) -> bool:
    listed = [patterns] if isinstance(patterns, str) else patterns
    return any(fnmatchcase(value, pattern) for pattern in listed)


def _holds(conditions: Reply, values: dict[str, str]) -> bool:
    for operator, rules in conditions.items():
        for key, wanted in rules.items():
            if (operator, key) == ("ForAllValues:StringLike", LEADING_KEYS):
                if key in values and not _any_matches(wanted, values[key]):
                    return False
                continue
            if operator not in OPERATORS or not key.startswith(KNOWN_KEYS):
                raise NotImplementedError(f"The lab cannot evaluate {operator} on {key}")
            actual = str(key not in values).lower() if operator == "Null" else values.get(key)
            if operator == "ArnLike":
                if actual is None or not _any_matches(wanted, actual):
                    return False
            elif actual not in (wanted if isinstance(wanted, list) else [wanted]):
                return False
    return True
