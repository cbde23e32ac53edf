"""What stands in for every class and function that a pickle or a YAML file names."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass(eq=False, repr=False, slots=True)
class Inert:
    """Records a name, and the arguments and state it was given. Nothing is imported or called."""

    name: str
    args: tuple[Any, ...] | None = None
    """None for a bare name that was never called."""
    state: Any = None
    entries: dict[Any, Any] = field(default_factory=dict)
    elements: list[Any] = field(default_factory=list)

    @property
    def short_name(self) -> str:
        return self.name.rpartition(".")[2]

    @property
    def fields(self) -> dict[Any, Any]:
        """Attributes by name, from `__dict__` or `__slots__`."""
        parts = self.state if isinstance(self.state, tuple) and len(self.state) == 2 else (self.state,)
        found = dict(self.entries)
        for part in parts:
            if isinstance(part, dict):
                found.update(part)
        return found


class Slim:
    """Stands in for a class of which a file has very many objects. It keeps only the attributes in `__slots__`."""

    __slots__: tuple[str, ...] = ()

    @classmethod
    def of_call(cls, args: Any) -> Any:
        """Stands in for calling the class with `args`."""
        return cls()

    def _set_state(self, state: dict[str, Any]) -> None:
        for name in self.__slots__:
            setattr(self, name, state.get(name))

    state = property(fset=_set_state)


def field_of(value: Any, name: str) -> Any:
    return getattr(value, name, None) if isinstance(value, Slim) else fields_of(value).get(name)


def fields_of(value: Any) -> dict[Any, Any]:
    if isinstance(value, Inert):
        return value.fields
    return value if isinstance(value, dict) else {}
