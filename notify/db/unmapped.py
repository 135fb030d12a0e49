"""Instances that have a model's columns and properties, but none of the ORM's change tracking.

Reading a mapped attribute takes several times as long as reading a plain one, which fan-out does dozens of
times for each event.
"""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, TypeVar

from notify.db.base import Base

Model = TypeVar("Model", bound=Base)


@cache
def _build_unmapped_class(model: type[Base]) -> Any:
    properties = {name: member for name, member in vars(model).items() if isinstance(member, property)}
    return type(f"Unmapped{model.__name__}", (), dict.fromkeys(model.__table__.c.keys()) | properties)


def create_unmapped(model: type[Model], columns: Mapping[str, Any] | Iterable[tuple[str, Any]]) -> Model:
    """Return a stand-alone `model` with `columns`; the others are None. A session refuses to store it."""
    instance: Model = _build_unmapped_class(model)()
    vars(instance).update(columns)
    return instance
