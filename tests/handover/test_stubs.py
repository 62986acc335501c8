"""boto3's stubs are installed for development only, so the product must load without them."""

import subprocess
import sys

LOAD_EVERYTHING = """
import importlib, pkgutil, sys
import handover.aws, handover_cli

for package in (handover.aws, handover_cli):
    for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        importlib.import_module(module.name)
print([name for name in sys.modules if name.startswith("types_boto3")])
"""


def test_the_adapters_and_the_command_load_no_stubs():
    loaded = subprocess.check_output([sys.executable, "-c", LOAD_EVERYTHING], text=True)
    assert loaded.strip() == "[]"
