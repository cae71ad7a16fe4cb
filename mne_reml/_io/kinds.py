"""Parts of a file that come in several kinds, told apart by their attribute ``kind``."""

from collections.abc import Callable
from typing import Any, NamedTuple

from .trees import Tree, UnknownKindError


class Kind(NamedTuple):
    """A class, and how its instances become a tree and come back."""

    cls: type
    pack: Callable[[Any], Tree]
    unpack: Callable[[Tree], Any]


class Kinds[T]:
    """The kinds of one part, such as a distribution, by the names that they have in files."""

    def __init__(self, part: str, kinds: dict[str, Kind]) -> None:
        self.part, self.kinds = part, kinds

    def pack(self, value: T) -> Tree:
        """Return the tree of a value, with its kind."""
        for name, kind in self.kinds.items():
            # Not a subclass, which would come back without what it adds.
            if type(value) is kind.cls:
                return kind.pack(value) | {"kind": name}
        raise TypeError(f"A {self.part} of class {type(value).__name__} cannot be saved.")

    def unpack(self, tree: Tree) -> T:
        """Return the value of a tree."""
        if tree["kind"] not in self.kinds:
            raise UnknownKindError(f"a {self.part} of kind {tree['kind']!r}")
        return self.kinds[tree["kind"]].unpack(tree)
