"""The one description of a call, which dispatch, recording, tuning, building and the PyTorch bridge share."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from coopbench.primitives.build.needs import Dim
from coopbench.primitives.machine.targets import Target

from .overlaps import Overlap
from .plan import Grid, Plan, Word
from .symbols import Size
from .views import View


class Callee(Protocol):
    """An operation, a kernel of any kind, or a function of several launches."""

    def _plan(self, call: "Call", target: Target | None) -> Plan: ...


@dataclass(frozen=True)
class Call:
    """A call without its data. While a `Dispatcher` plans it, its lengths and counts are symbols.

    Attributes:
        arguments: By the names of the parameters. An array is a `View`, and a number that each call supplies anew
            is a `Scalar`. The slots of both count the call's words, of which there are `word_count`.
        out: The arrays that an operation was given for its results.
        overlaps: How each array in `out` lies to the inputs. Empty if they all lie apart.
        grid: A kernel's. By default it is unknown.
        block: None if a kernel's launch names none.
        is_tunable: Whether a kernel can have other knobs. Its plan then lists what it would leave out of the arrays.
    """

    callee: Callee
    arguments: Mapping[str, Any]
    word_count: int = 0
    out: tuple[View, ...] = ()
    overlaps: tuple[Overlap, ...] = ()
    grid: Grid = Word(0), Word(0), Word(0)
    block: Dim | None = None
    shared_bytes: Size = 0
    is_tunable: bool = False

    def __getitem__(self, name: str) -> Any:
        return self.arguments[name]

    def plan(self, target: Target | None) -> Plan:
        """The launches of this call, with no need of a GPU. Only an autotuned kernel's are built already."""
        return self.callee._plan(self, target)
