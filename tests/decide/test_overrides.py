from handover.decide.groups import overrides
from handover.model.groups import Group
from handover.settings import Settings
from tests.decide.builders import table

SETTINGS = Settings.model_validate({"cluster_name": "shop", "auto_scaling_groups": "workers"})


def read(key, text, **group):
    tags = {"Name": "x", "node-handover/cluster": "shop", f"node-handover/{key}": text}
    return overrides.of(Group("workers", 1, tags=tags, **group), SETTINGS)


@table(
    "key, text, values",
    {
        "a timeout": ("drain_timeout_seconds", "7200", {"drain_timeout_seconds": 7200}),
        "with hyphens and spaces": ("drain-timeout-seconds", " 60 ", {"drain_timeout_seconds": 60}),
        "in capitals": (
            "on_launch_timeout",
            "CONTINUE",
            {"on_launch_timeout": "continue"},
        ),
        "which Jobs finish": ("wait_for_jobs", "all", {"wait_for_jobs": "all"}),
        "retain": ("on_drain_timeout", "retain", {"on_drain_timeout": "retain"}),
    },
)
def test_a_tag_overrides(key, text, values):
    assert read(key, text, retains_abandoned=True) == overrides.Overrides(values)


@table(
    "key, text, advice",
    {
        "a unit": ("drain_timeout_seconds", "2h", "set it to whole seconds from 1 to 169200"),
        "nothing": ("launch_timeout_seconds", "", "set it to whole seconds"),
        "an unknown policy": ("on_drain_timeout", "keep", "set it to hold, retain or terminate"),
        "a setting of the whole stack": ("surge", "true", "a tag can set only launch_timeout"),
        "retain, where AWS would terminate": ("on_drain_timeout", "retain", "does not retain"),
    },
)
def test_a_bad_tag_is_named_and_ignored(key, text, advice):
    reading = read(key, text)

    assert reading.values == {}
    (problem,) = reading.problems
    assert problem.startswith(f"tag node-handover/{key}={text} of group workers is ignored: ")
    assert advice in problem
