"""What Handover keeps in its table. An item of a newer format is left alone, and read as absent."""

from handover.store.actions import Actions
from handover.store.claims import Claims


class State(Actions, Claims):
    pass
