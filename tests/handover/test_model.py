"""What the types and comments say of stored values is true of them."""

import ast
import json
from pathlib import Path

import pytest

from handover.engine import lifecycle
from handover.model import action
from tests.decide.builders import termination


def test_no_two_parts_of_an_action_share_a_stored_name():
    models = (action.Action, *action.PARTS.values())
    fields = [(name, field.alias) for m in models for name, field in m.model_fields.items()]
    names = [name for pair in fields for name in pair if name]

    assert len(names) == len(set(names))


def test_a_change_reaches_the_part_that_has_the_field():
    changed = termination(cordoned_at=1001).but(forced_at=1002, late_rounds=2, node="n1")

    drain = changed.drain
    assert (drain.cordoned_at, drain.forced_at, drain.late_rounds) == (1001, 1002, 2)
    assert changed.node == "n1"
    with pytest.raises(TypeError, match="no field forced"):
        changed.but(forced=True)


def test_every_stored_phase_has_its_place():
    phases = list(lifecycle.STAGES)

    assert [phase.following for phase in phases] == [*phases[1:], action.Phase.DONE]
    assert action.Phase.SURGE.following is action.Phase.DEREGISTER


def test_a_renamed_field_is_stored_under_the_name_that_it_had():
    before = termination(marks_reapplied=2, queued_as_hurried=True)

    stored = json.dumps(before.flattened())

    assert json.loads(stored).items() >= {"remarks": 2, "in_line_as_hurried": True}.items()
    assert action.Action.model_validate_json(stored) == before


def test_only_the_driver_changes_a_steps_action():
    package = Path(lifecycle.__file__).parents[1]
    writers = {
        str(source.relative_to(package))
        for source in package.rglob("*.py")
        for node in ast.walk(ast.parse(source.read_text()))
        if isinstance(node, ast.Attribute) and node.attr == "action"
        if isinstance(node.ctx, ast.Store)
    }

    assert writers == {"engine/driver.py"}
