"""Builds the Lambda bundle without Docker, the same on every machine."""

import atexit
import hashlib
import json
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from uv import find_uv_bin

from handover import rbac
from handover.errors import HandoverError
from handover_cdk import admission

LOCK = Path(__file__).with_name("lambda-requirements.txt")
PLATFORMS = {"arm64": "aarch64-manylinux_2_34", "x86_64": "x86_64-manylinux_2_34"}
# botocore carries models of some 400 services, which would be most of the bundle.
SERVICES = (
    "autoscaling", "cloudformation", "dynamodb", "ec2", "eks", "elb", "elbv2", "lambda",
    "resourcegroupstaggingapi", "sns", "sqs",
)  # fmt: skip
# These record where, or by what, the bundle was built.
MACHINE_SPECIFIC = ("bin", ".lock", "*.dist-info/RECORD", "*.dist-info/uv_*", "**/__pycache__")


@cache
def build(architecture: str) -> Path:
    scratch = Path(tempfile.mkdtemp(prefix="handover-bundle-"))
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    folder = scratch / "bundle"
    install_dependencies(folder, architecture)

    source = find_spec("handover")
    assert source
    assert source.origin
    for file in (package := Path(source.origin).parent).rglob("*.py"):
        copy = folder / "handover" / file.relative_to(package)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(file.read_bytes().replace(b"\r\n", b"\n"))
    # The installer is cluster admin, so it applies only what it came with.
    policy = json.dumps(admission.manifests(rbac.NAME_IN_POLICY_FILE))
    (folder / "handover" / rbac.POLICY_FILE).write_bytes(policy.encode())

    # Lambda compiles every import anew, and this file would pull in kubeconfig, OAuth and WebSocket
    # support that `ApiClient` does not need.
    (folder / "kubernetes" / "__init__.py").write_bytes(b"")
    models = (folder / "botocore" / "data").iterdir()
    unused = [model for model in models if model.is_dir() and model.name not in SERVICES]
    unused.append(folder / "kubernetes" / "aio")  # the asyncio twin of the client: 41 MB
    for path in [*unused, *(path for glob in MACHINE_SPECIFIC for path in folder.glob(glob))]:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    for path in folder.rglob("*"):
        path.chmod(0o755 if path.is_dir() else 0o644)  # Lambda must read it, whatever the umask
    return folder


def install_dependencies(folder: Path, architecture: str) -> None:
    command = [
        find_uv_bin(), "pip", "install", "--quiet", "--target", str(folder),
        "--python", sys.executable, "--python-version", "3.13",
        "--python-platform", PLATFORMS[architecture], "--only-binary", ":all:",
        "--no-deps", "--require-hashes", "--link-mode", "copy", "--requirement", str(LOCK),
    ]  # fmt: skip
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    if finished.returncode:
        problem = " ".join(finished.stderr.split())
        raise HandoverError(f"Cannot fetch the Lambda bundle's dependencies: {problem}")


@cache
def digest(architecture: str) -> str:
    folder, hashed = build(architecture), hashlib.sha256()
    files = {
        path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()
    }
    for name in sorted(files):
        hashed.update(name.encode() + hashlib.sha256(files[name].read_bytes()).digest())
    return hashed.hexdigest()
