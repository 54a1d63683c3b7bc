"""An operation's launches for one layout of its arrays, worked out once so that a warm call only fills in addresses."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from coopbench.primitives.dtypes import UINT64, ItemType
from coopbench.primitives.targets import Target, round_up
from coopbench.results.policy import Policy
from coopbench.tuning.policy_choice import choose_policy
from coopbench.tuning.workload import Workload

from .views import Shape, View, dense_strides

#: The slots of the temporaries, and of the stamped words.
WORKSPACE, STATE = -1, -2
VECTOR_BYTES = 16
_MAX_BLOCKS = 2**31 - 1
_MANY_TILES = 8

Chooser = Callable[[Workload, ItemType, int, Target | None], Policy]


@dataclass(frozen=True)
class Kernel:
    """`make(**options)` gives the `@cuda.jit` kernel. Equal options must give equal code."""

    make: Any
    threads: int
    options: Mapping[str, Any] = field(default_factory=dict)


class PerCall(Enum):
    #: A number that no stamped word holds yet.
    STAMP = "stamp"


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    blocks: int
    arguments: tuple[View | PerCall | int, ...]


class Plan:
    """Slots are numbered: the inputs, then the outputs. `given` are the caller's own outputs, if any.

    Attributes:
        addresses: The low bits of the inputs' and given outputs' addresses.
        overlaps: For each given output: 0 if it is apart from the inputs, 1 if it is exactly the first, else 2.
    """

    def __init__(
        self,
        target: Target | None,
        given: list[View],
        addresses: Shape,
        overlaps: Shape,
        slots: int,
        choose: Chooser = choose_policy,
    ) -> None:
        self.steps: list[Launch] = []
        self.outputs: list[View] = []
        self.workspace_bytes = self.state_bytes = 0
        self._target, self._given, self._addresses, self._overlaps = target, given, addresses, overlaps
        self._first_output, self._choose = slots, choose
        self._copies_back: list[tuple[View, View]] = []

    def policy(self, workload: Workload, dtype: ItemType, size: int) -> Policy:
        return self._choose(workload, dtype, size, self._target)

    def suits_vectors(self, tile: int, *matrices: View) -> bool:
        """Whether nearly all tiles are whole and aligned. CUB moves any other one item at a time."""
        for view in matrices:
            (count, width), (pitch, stride) = view.shape, view.strides
            is_crooked = (self._address(view) + view.offset | pitch * (count > 1)) % VECTOR_BYTES
            if is_crooked or stride != view.item.size or (width % tile and width < _MANY_TILES * tile):
                return False
        return True

    def launch(self, kernel: Kernel, blocks: int, *arguments: View | PerCall | int) -> None:
        if blocks > _MAX_BLOCKS:
            raise ValueError(f"the array needs {blocks:,} blocks, and a launch has at most {_MAX_BLOCKS:,}. Split it.")
        if blocks:
            self.steps.append(Launch(kernel, blocks, arguments))

    def temporary(self, shape: Shape, item: ItemType) -> View:
        view = View(WORKSPACE, self.workspace_bytes, item, shape, dense_strides(shape, item.size))
        self.workspace_bytes += round_up(view.size * item.size, 256)
        return view

    def stamped(self, shape: Shape) -> View:
        """Words for one launch, which is given `PerCall.STAMP` too. They start as zeros, or with other stamps."""
        view = View(STATE, self.state_bytes, UINT64, shape, dense_strides(shape, UINT64.size))
        self.state_bytes += round_up(view.size * UINT64.size, 256)
        return view

    def matrix(self, view: View, split: int) -> View:
        """An input as rows of the axes from `split` on. It is copied only if no strides describe those."""
        if self._is_aligned(view) and (rows := view.reshaped(split)):
            return rows
        self.copy(view, dense := self.temporary(view.shape, view.item))
        return self.matrix(dense, split)

    def output(self, shape: Shape, item: ItemType, split: int, *, in_place: bool = False) -> View:
        """The next result, as rows. With `in_place`, the kernels allow it to be the first input itself."""
        number = len(self.outputs)
        view = View(self._first_output + number, 0, item, shape, dense_strides(shape, item.size))
        self.outputs.append(view)
        if number < len(self._given):
            view = self._given[number]
            if (view.shape, view.item) != (shape, item):
                raise ValueError(
                    f"out has shape {view.shape} and dtype {view.item}; the result has {shape} and {item}."
                )
            if any(stride == 0 and count > 1 for count, stride in zip(shape, view.strides, strict=True)) and view.size:
                raise ValueError("out is broadcast, so its items share memory. Pass an array with room for each.")
            if self._overlaps[number] > in_place or not self._is_aligned(view) or not view.reshaped(split):
                self._copies_back.append((dense := self.temporary(shape, item), view))
                view = dense
        return self.matrix(view, split)

    def copy(self, source: View, target: View) -> None:
        from .copying import plan_copy

        if not (self._is_aligned(source) and self._is_aligned(target)):
            source, target = source.as_bytes(), target.as_bytes()
        plan_copy(self, source, target)

    def finish(self) -> None:
        if self._given and len(self._given) != len(self.outputs):
            raise ValueError(f"out has {len(self._given)} arrays, and the call has {len(self.outputs)} results.")
        for source, target in self._copies_back:
            self.copy(source, target)

    def _is_aligned(self, view: View) -> bool:
        return view.is_aligned(self._address(view))

    def _address(self, view: View) -> int:
        return self._addresses[view.slot] if 0 <= view.slot < len(self._addresses) else 0
