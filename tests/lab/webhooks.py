"""Admission webhooks that the real API server calls, on loopback."""

import socket
import ssl
from base64 import b64encode
from contextlib import asynccontextmanager

from aiohttp import web

from handover_lab.cluster import certificates


@asynccontextmanager
async def webhook(lab, folder, kind, rule, name, review):
    """`review` answers each request about the object `name`. `kind` is Mutating or Validating."""
    key, certificate = folder / f"{kind}.key", folder / f"{kind}.pem"
    certificates.write(key, certificate)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)

    async def handle(request):
        asked = await request.json()
        answer = {"uid": asked["request"]["uid"]} | review(asked.pop("request"))
        return web.json_response(asked | {"response": answer})

    application = web.Application()
    application.router.add_post("/", handle)
    runner = web.AppRunner(application, shutdown_timeout=0.1)
    await runner.setup()
    listening = socket.create_server(("127.0.0.1", 0))
    await web.SockSite(runner, listening, ssl_context=tls).start()
    hook = {
        "name": "lab.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "NoneOnDryRun",
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], **rule}],
        "matchConditions": [{"name": "object", "expression": f"request.name == '{name}'"}],
        "clientConfig": {
            "url": f"https://127.0.0.1:{listening.getsockname()[1]}/",
            "caBundle": b64encode(certificate.read_bytes()).decode(),
        },
    }
    configuration = f"{kind}WebhookConfiguration"
    try:
        await lab.admin.create(
            {"kind": configuration, "metadata": {"name": "lab"}, "webhooks": [hook]}
        )
        yield
    finally:
        await lab.admin.delete(f"{configuration.lower()}s", "lab")
        await runner.cleanup()
