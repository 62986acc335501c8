"""The base of every value that the table holds."""

from typing import Self

from pydantic import BaseModel, ConfigDict


class Stored(BaseModel):
    """A new field needs a default, so that releases before and after it can share a table."""

    model_config = ConfigDict(frozen=True, validate_by_name=True, serialize_by_alias=True)

    def but(self, **changes: object) -> Self:
        if unknown := changes.keys() - type(self).model_fields.keys():
            raise TypeError(f"{type(self).__name__} has no field {min(unknown)}")
        return self.model_copy(update=changes)
