"""Runs any callables on copies of the user's arrays, and checks each against the first."""

import contextlib
import functools
import sys
import warnings
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from cuda.bindings import driver

from coopbench.primitives.machine.targets import checked
from coopbench.primitives.runtime.snapshots import ALIGNMENT, shared_regions
from coopbench.tuning.measure.buffers import GuardedMemory, restore
from coopbench.tuning.measure.fields import FieldTools, Items
from coopbench.tuning.measure.host_arrays import Stretch
from coopbench.tuning.measure.instruments import synchronize_all

from .arrays import Bytes, GpuArray, as_gpu_array, is_cupys, is_jaxs, is_tensor, locate, map_values, values_in, wrap
from .comparing import Comparer
from .entrants import Entrant, Finding

# What an array is filled with, to learn whether an entrant reads it. As an index, it stays within the guard zones.
_OTHER_VALUE = 3


class FirstEntrant:
    """The judge of `cb.bench`.

    An entrant's outputs are the arrays and numbers that it returns, and then the arguments that it changes.
    `outputs` may say otherwise: it takes the entrant's result and its arguments.

    Attributes:
        arrays: The arrays among the arguments, as the entrants get them.
    """

    def __init__(
        self, arguments: Sequence[Any], fields: FieldTools, comparer: Comparer, outputs: Callable[..., Any] | None
    ) -> None:
        self._fields = fields
        self._comparer = comparer
        self._pick_outputs = outputs
        values = list({id(value): value for value in values_in(arguments)}.values())
        given = [array for array in map(locate, values) if array]
        self.can_capture = all(is_tensor(array.owner) or is_cupys(array.owner) for array in given)
        # JAX's arrays cannot be written, or put into memory of ours.
        self._homes = dict(_copied([array for array in given if array.size and not is_jaxs(array.owner)]))
        self._copies = {id(array.owner): _wrapped(array, memory) for array, memory in self._homes.values()}
        self.arrays = [self._homes[id(each.owner)][0] if id(each.owner) in self._homes else each for each in given]
        self.memories = list({memory: None for _, memory in self._homes.values()})
        self._given = tuple(arguments)
        self._arguments: dict[str, tuple[Any, ...]] = {}
        self._right: list[GpuArray] | None = None
        self._only_written: set[GuardedMemory] = set()

    def entrant(self, name: str, call: Callable[..., Any]) -> Entrant:
        self._arguments[name] = map_values(lambda value: self._copies.get(id(value), _own_copy(value)), self._given)
        return Entrant(name, functools.partial(call, *self._arguments[name]))

    @property
    def bytes_moved(self) -> int:
        """Inputs read once and outputs written once."""
        unread = [id(array) for array, memory in self._homes.values() if memory in self._only_written]
        return sum(array.nbytes for array in (*self.arrays, *(self._right or ())) if id(array) not in unread)

    def preload(self) -> None:
        for each in self.memories:
            self._fields.read_into_cache(each.live, each.start, each.end)

    def check(self, entrant: Entrant) -> Finding:
        """The first entrant that runs sets the right outputs."""
        result = self._run(entrant)
        if not self._pick_outputs and len(self._outputs(entrant, result)) < (
            1 if self._right is None else len(self._right)
        ):
            self._clear_stale_outputs(entrant)
            result = self._run(entrant)
        for memory in self.memories:
            if self._has_changed(memory, 0, memory.start) or self._has_changed(memory, memory.end, memory.size):
                return Finding("it wrote outside its arguments")
        found = self._outputs(entrant, result)
        if self._right is None:
            self._right = list(map(self._comparer.copy_of, found))
            if not found and not self._pick_outputs:
                warnings.warn(
                    f"{entrant.name} returns no array and changes no argument, so nothing checks it.", stacklevel=2
                )
        elif fault := self._comparer.fault(found, self._right, self._inputs()):
            return Finding(fault)
        del result, found
        changed = [memory for memory in self.memories if self._has_changed(memory, memory.start, memory.end)]
        only_written = {memory for memory in changed if self._is_only_written(entrant, memory)}
        self._only_written |= only_written
        return Finding(None, [memory for memory in changed if memory not in only_written])

    def _run(self, entrant: Entrant, filled: GuardedMemory | None = None, value: int = 0) -> Any:
        restore(self.memories)
        if filled:
            self._fill(filled, filled.live, value)
        synchronize_all()
        result = entrant.run()
        synchronize_all()
        return result

    def _outputs(self, entrant: Entrant, result: Any) -> list[GpuArray]:
        if self._pick_outputs:
            result = self._pick_outputs(result, *self._arguments[entrant.name])
        returned = [array for array in map(as_gpu_array, values_in(result)) if array]
        synchronize_all()
        # An entrant that returns all that the first one gives may use its arguments as scratch.
        if self._pick_outputs or (self._right and len(returned) == len(self._right)):
            return returned
        changed = [
            array
            for array, memory in self._homes.values()
            if self._has_changed(memory, *(address - memory.live for address in array.extent))
        ]
        return returned + [array for array in changed if not any(_overlap(array, each) for each in returned)]

    def _inputs(self) -> list[GpuArray]:
        """The arrays as they were before the call."""
        before = {
            id(array): replace(array, address=array.address - memory.live + memory.original)
            for array, memory in self._homes.values()
        }
        return [before.get(id(array), array) for array in self.arrays]

    def _clear_stale_outputs(self, entrant: Entrant) -> None:
        """An output that holds the answer already seems not to be written. From now on, such a one starts as zeros."""
        unchanged = [memory for memory in self.memories if not self._has_changed(memory, memory.start, memory.end)]
        for memory in filter(self._dense_array_in, unchanged):
            with contextlib.suppress(Exception):  # The entrant may refuse an input of zeros.
                self._run(entrant, memory)
                if not self._has_changed(memory, memory.start, memory.end):
                    self._fill(memory, memory.original, 0)

    def _is_only_written(self, entrant: Entrant, memory: GuardedMemory) -> bool:
        """Whether the entrant leaves the same bytes there, whatever it finds. They then need no putting back."""
        if not self._dense_array_in(memory):
            return False
        whole = GpuArray(memory.live, np.dtype(np.uint8), (memory.size,), (1,))
        self._run(entrant)
        before = self._comparer.copy_of(whole)
        try:
            self._run(entrant, memory, _OTHER_VALUE)
        except Exception:
            return False
        return not self._fields.count_unequal_bytes(memory.live, before.address, memory.start, memory.end)

    def _dense_array_in(self, memory: GuardedMemory) -> GpuArray | None:
        """The only array in that memory, if it has no gaps."""
        array, *others = (array for array, home in self._homes.values() if home is memory)
        return array if not others and array.size * array.dtype.itemsize == memory.stretch.size else None

    def _fill(self, memory: GuardedMemory, copy: int, value: int) -> None:
        """`copy` is the address of either of the memory's two copies."""
        array = self._dense_array_in(memory)
        assert array
        item = GpuArray.of_host(np.full(1, value).astype(array.dtype))
        self._fields.pack(Items(copy + memory.start, array.size, array.dtype.itemsize), item.address, (), ())
        synchronize_all()

    def _has_changed(self, memory: GuardedMemory, begin: int, end: int) -> bool:
        return self._fields.count_unequal_bytes(memory.live, memory.original, begin, end) > 0


def _copied(arrays: Sequence[GpuArray]) -> list[tuple[int, tuple[GpuArray, GuardedMemory]]]:
    """Each array's id, with its copy and the memory that this lies in. Arrays that overlap go on doing so."""
    synchronize_all()
    copies = {}
    for start, end, members in shared_regions([array.extent for array in arrays]):
        memory = GuardedMemory(Stretch(end - start, None, start % ALIGNMENT))
        # An entrant may keep its arguments, so the memory lives as long as any array that is in it.
        for address in (memory.live, memory.original):
            weakref.finalize(memory, driver.cuMemFree, address).atexit = False
        checked(driver.cuMemcpyDtoDAsync(memory.original + memory.start, start, end - start, 0))
        for number in members:
            array = arrays[number]
            copies[number] = replace(array, address=array.address - start + memory.live + memory.start), memory
    return [(id(array.owner), copies[number]) for number, array in enumerate(arrays)]


def _wrapped(array: GpuArray, memory: GuardedMemory) -> Any:
    misalignment = memory.stretch.misalignment
    aligned = Bytes(memory.live + memory.start - misalignment, memory.stretch.size + misalignment, memory)
    return wrap(array, aligned, like=array.owner)


def _own_copy(value: Any) -> Any:
    """Of an argument that cannot be put back between runs. A JAX function may delete those that it is given."""
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    elif is_jaxs(value):
        value = sys.modules["jax"].numpy.copy(value).block_until_ready()
    elif is_tensor(value) and not value.is_cuda:
        value = value.clone()
    return value


def _overlap(first: GpuArray, second: GpuArray) -> bool:
    return first.extent[0] < second.extent[1] and second.extent[0] < first.extent[1]
