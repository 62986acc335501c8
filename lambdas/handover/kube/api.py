"""HTTP to the Kubernetes API: one attempt per request, with a timeout and a current token."""

import json
import re
import ssl
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol
from urllib.parse import urlencode

from urllib3.exceptions import HTTPError, SSLError

from handover.aws.eks import Endpoint, Tokens
from handover.errors import ClusterUnavailable
from handover.text import shortened

# To connect, and to read. The server can spend ten seconds on one eviction.
TIMEOUTS = (3, 12)
TLS_FAILED = "TLS"
# This kind of patch merges one condition into a list, and leaves the others.
PATCH = "strategic-merge-patch+json"

Fields = Mapping[str, Any] | None


@dataclass(frozen=True)
class Answer:
    status: int
    body: dict[str, Any]

    @property
    def ok(self) -> bool:
        return self.status < 300

    @property
    def message(self) -> str:
        return shortened(str(self.body.get("message", "no explanation")))


class Kube(Protocol):
    def request(self, method: str, path: str, query: Fields = None, body: Fields = None) -> Answer:
        """Raises `ClusterUnavailable` unless the API server itself answers."""


class EksKube:
    """Uses `ApiClient` alone: the generated API classes would triple the cold start."""

    def __init__(self, locate: Callable[[], Endpoint], tokens: Tokens) -> None:
        self._locate = locate
        self._tokens = tokens
        self._client: Any = None

    def request(self, method: str, path: str, query: Fields = None, body: Fields = None) -> Answer:
        target = f"{path}?{urlencode(query)}" if query else path
        answer = self._send(method, target, body, self._tokens.get())
        if answer.status == 401:
            answer = self._send(method, target, body, self._tokens.get(fresh=True))
        return answer

    def _send(self, method: str, target: str, body: object, token: str) -> Answer:
        # Imported here so that a step which never reaches the cluster does not pay for it.
        from kubernetes.client import ApiClient, ApiException, Configuration

        if self._client is None:
            endpoint = self._locate()
            self._client = ApiClient(Configuration(host=endpoint.url, retries=False))
            pools = self._client.rest_client.pool_manager
            pools.connection_pool_kw["ssl_context"] = _trusting(endpoint.certificate)
        host = self._client.configuration.host
        headers = {
            "Authorization": f"Bearer {token}",
            "Accept": "application/json",
            "Content-Type": f"application/{PATCH if method == 'PATCH' else 'json'}",
            "User-Agent": "node-handover",
        }
        try:
            response = self._client.call_api(
                method, host + target, headers, body, _request_timeout=TIMEOUTS
            )
            data = response.read()
        except (HTTPError, ApiException, OSError) as error:
            self._client = None  # the cluster's address or certificate may have changed
            if isinstance(cause := error.__cause__ or error.__context__, SSLError):
                raise ClusterUnavailable(f"TLS with {host} failed: {cause}", TLS_FAILED) from None
            raise ClusterUnavailable(f"cannot reach {host}: {type(error).__name__}") from None
        with suppress(ValueError):
            if isinstance(document := json.loads(data), dict):
                return Answer(response.status, document)
        if response.status == 404:
            return Answer(404, {})  # how the server says that it has no such API group
        if response.status == 429:
            # API priority and fairness answers in plain text. A budget or a webhook sends a Status.
            seconds = re.fullmatch(r"[0-9]{1,6}", response.headers.get("Retry-After", ""))
            detail = f"{host} answered 429: it has too many requests"
            raise ClusterUnavailable(detail, "429", retry_after=int(seconds[0]) if seconds else 0)
        raise ClusterUnavailable(f"{host} answered {response.status} without a JSON object")


def _trusting(authority: str) -> ssl.SSLContext:
    """Verifies the chain and the host name, against this authority alone."""
    context = ssl.create_default_context(cadata=authority)
    # Clusters created on Kubernetes 1.16 or earlier have certificates with no key identifiers.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
