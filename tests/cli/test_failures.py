import socket
import subprocess
import sys

import pytest

from handover_cli.main import app
from handover_lab.install import install
from tests.commands import handover


def one_sentence(finished):
    assert finished.code == 2
    assert (finished.out, finished.err.count("\n")) == ("", 1)
    return finished.err


@pytest.mark.parametrize(
    ("arguments", "variables", "sentence"),
    [
        (
            ["status"],
            {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None},
            "No AWS credentials",
        ),
        (["status"], {"AWS_DEFAULT_REGION": None}, "No AWS Region"),
        (["status", "--profile", "nobody"], {}, "The config profile (nobody) could not be found"),
        (["status", "node 1"], {}, "is not an instance id"),
        (["replay", "--check", "absent.json"], {}, "Cannot use absent.json: No such file"),
        (["replay", "-", "--apply", "--local"], {}, "at most one of"),
        (["release"], {}, "either an instance id or --all"),
        (["demo", "--scenario", "nope"], {}, "see handover demo --list"),
    ],
)
async def test_a_mistake_gets_one_sentence(arguments, variables, sentence):
    assert sentence in one_sentence(await handover(None, *arguments, **variables))


async def test_a_missing_stack_bad_credentials_and_an_unreachable_cluster(lab):
    assert "no stack NodeHandover in eu-west-1" in one_sentence(await handover(lab, "status"))
    assert "pass --cluster and --group" in one_sentence(await handover(lab, "doctor"))
    assert "expired or invalid" in one_sentence(
        await handover(lab, "status", AWS_ACCESS_KEY_ID="X")
    )
    await install(lab)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        lab.eks.endpoint = f"https://127.0.0.1:{closed.getsockname()[1]}"
        assert "The cluster is unreachable" in one_sentence(await handover(lab, "plan", "a-node"))
        assert (await handover(lab, "status")).code == 0

    lab.stacks.outputs["Two"] = [
        lab.stacks.outputs["NodeHandover"][0] | {"OutputKey": key} for key in "AB"
    ]
    assert "--stack Two/A or --stack Two/B" in one_sentence(
        await handover(lab, "status", "--stack", "Two")
    )
    assert (await handover(lab, "status", "--stack", "Two/B")).code == 0
    assert (await handover(lab, "status", "--cluster", "shop", HANDOVER_STACK="Two")).code == 0
    assert "No stack that you may read in eu-west-1" in one_sentence(
        await handover(lab, "doctor", "--cluster", "blog")
    )


def test_help_loads_no_sdk_which_is_what_keeps_it_quick():
    script = (
        "import sys; from handover_cli.main import app; "
        "app(['--help'], standalone_mode=False); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()[-1]

    slow = {"boto3", "botocore", "kubernetes", "pydantic", "aiohttp", "rich"}
    assert slow & set(loaded.split()) == set()


def test_every_commands_help_has_an_example():
    commands = [command.callback for command in app.registered_commands]

    assert [
        command for command in commands if f"  handover {command.__name__}" not in command.__doc__
    ] == []
