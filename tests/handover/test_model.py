"""What mypy is told about stored values is true of them."""

import pytest

from handover.engine import lifecycle
from handover.model import action, reservations


@pytest.mark.parametrize(
    ("changes", "model"),
    [
        (action.ActionChanges, action.Action),
        (action.DeregistrationChanges, action.Deregistration),
        (reservations.ClaimChanges, reservations.Claim),
    ],
)
def test_each_key_that_can_change_is_a_field_of_that_type(changes, model):
    fields = {name: field.annotation for name, field in model.model_fields.items()}

    assert changes.__annotations__.items() <= fields.items()


def test_every_stored_phase_has_its_place():
    assert tuple(action.Phase) == lifecycle.ORDER
