"""Runs a call on one case's data, and says what is wrong with its outputs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .buffers import Buffer, GuardedMemory, restore
from .expected import Expected, ItemField, is_float, real_leaves
from .fields import MOST_LISTED, FieldTools, Items
from .host_arrays import PackedArrays
from .instruments import Action, Instruments, allocate, free, synchronize, upload
from .probes import PROBES, Probe, step_units
from .rounding import Readings, Suspects, are_near, are_right

# The scales of an output's values come from about this many of its items.
_SAMPLED_ITEMS = 1 << 14
# The fields of a struct share the room for listing suspects, but each gets this much.
_LEAST_LISTED = 1024


class Doubt(NamedTuple):
    """The suspects in one field of an output. There are `total` of them, and `indices` may be only a sample."""

    name: str
    total: int
    indices: NDArray[np.int64]
    is_as_before: NDArray[np.bool_]
    suspects: Suspects


class Flips(NamedTuple):
    """Items in which the untuned call differs from the reference as a flipped code would, with its probed values."""

    name: str
    field: ItemField
    indices: NDArray[np.int64]
    probed: NDArray[Any]

    def unconfirmed_by(self, probe: Probe, outputs: Mapping[str, Expected]) -> "Flips":
        """Those in which it also differs from what the reference gives for that probe's inputs."""
        right = self.field.numbers(outputs[self.name].bits(self.field, self.indices))
        differs = ~are_near(self.field, self.probed[PROBES.index(probe)], right)
        return self._replace(indices=self.indices[differs], probed=self.probed[:, differs])


class Checker:
    """Puts a case's arrays on the GPU. Closing it frees them."""

    def __init__(self, arrays: PackedArrays, tools: Instruments) -> None:
        self.memories = [GuardedMemory(stretch) for stretch in arrays.stretches]
        self.buffers = {name: Buffer(view, self.memories[view.slot]) for name, view in arrays.views.items()}
        self._fields = FieldTools(tools)
        self._tools = tools
        # For each output, its right values and their address on the GPU.
        self._expected: dict[str, tuple[Expected, int]] = {}

    def close(self) -> None:
        self.expect({})
        self._fields.close()
        for memory in self.memories:
            free(memory.live)
            free(memory.original)

    @property
    def outputs(self) -> dict[str, Expected]:
        return {name: output for name, (output, _) in self._expected.items()}

    def expect(self, outputs: Mapping[str, Expected]) -> None:
        for name, (output, _) in list(self._expected.items()):
            if outputs.get(name) is not output:
                free(self._expected.pop(name)[1])
        for name, output in outputs.items():
            if name not in self._expected:
                self._expected[name] = output, allocate(output.values.nbytes, 0)
                upload(self._expected[name][1], output.values)

    def right_items(self, indices: Mapping[str, NDArray[np.intp]]) -> dict[str, NDArray[Any]]:
        """What is expected of some items of each output, which are counted in the order of their addresses."""
        return {name: each.values.reshape(-1)[indices[name]] for name, each in self.outputs.items() if name in indices}

    def run_afresh(self, action: Action, probe: Probe | None = None) -> None:
        """Put every array back, poison the outputs that have no first values, perturb the inputs if asked, and run."""
        restore(self.memories)
        for name, (output, expected) in self._expected.items():
            if self.buffers[name].is_blank:
                self._tools.spread("poison", self.buffers[name].address, expected, output.values.nbytes)()
        if probe:
            self._perturb(probe)
        action()
        synchronize()

    def has_changed(self, memory: GuardedMemory, begin: int, end: int) -> bool:
        return begin < end and self._fields.count_unequal_bytes(memory.live, memory.original, begin, end) > 0

    def check_action(self, action: Action, untuned: Action | None = None, *, trusts_flips: bool = False) -> str | None:
        """What is wrong with the outputs after `action`, or None. `untuned` shows what rounding can do to them."""
        self.run_afresh(action)
        stray_write = next(filter(None, map(self._stray_write, self.buffers)), None)
        for doubt in self._with_probes(self._doubts(self.outputs), action, untuned):
            if (is_wrong := ~are_right(doubt.suspects, trusts_flips=trusts_flips)).any():
                return self._describe(doubt, is_wrong)
        return stray_write

    def is_right_already(self, name: str) -> bool:
        """Whether an output would pass if nothing wrote to it."""
        self.run_afresh(lambda: None)
        return all(are_right(doubt.suspects, trusts_flips=False).all() for doubt in self._doubts([name]))

    def rehearse(self, untuned: Action) -> None:
        """Run the untuned call in every probe. If that faults, no candidate gets the blame."""
        for probe in PROBES if self._float_inputs() else ():
            self.run_afresh(untuned, probe)

    def find_flips(self, untuned: Action) -> list[Flips] | None:
        """Where the untuned call seems to have flipped a code of the reference. None if it is wrong in other ways."""
        self.run_afresh(untuned)
        found = []
        for name, _, indices, _, suspects in self._with_probes(self._doubts(self.outputs), untuned, untuned):
            if not are_right(suspects, trusts_flips=True).all():
                return None
            if (is_flip := ~are_right(suspects, trusts_flips=False)).any():
                assert suspects.untuned
                found.append(Flips(name, suspects.field, indices[is_flip], suspects.untuned.probed[:, is_flip]))
        return found

    def perturbed_inputs(self, probe: Probe) -> dict[str, NDArray[np.uint8]]:
        """The bytes of each array that the probe changes."""
        self.run_afresh(lambda: None, probe)
        return {name: self.buffers[name].read() for name in self._float_inputs()}

    def _float_inputs(self) -> list[str]:
        """The arrays that a probe changes. One whose bytes another array reads as something else is left alone."""
        found = []
        for name, buffer in self.buffers.items():
            view = buffer.view
            sharing = [each.view for each in self.buffers.values() if each.memory is buffer.memory]
            is_run_of_items = all(
                each.item == view.item and size % view.item.size == 0
                for each in sharing
                for size in (each.offset, *each.strides)
            )
            has_floats = any(is_float(dtype) for _, dtype in real_leaves(view.item.numpy))
            if buffer.span and not buffer.is_blank and is_run_of_items and has_floats:
                found.append(name)
        return found

    def _perturb(self, probe: Probe) -> None:
        output_floats = {field.dtype for output in self.outputs.values() for field in output.fields if field.is_float}
        for buffer in (self.buffers[name] for name in self._float_inputs()):
            item = buffer.view.item
            live = Items(buffer.live, buffer.span // item.size, item.size)
            for field in (ItemField(*leaf) for leaf in real_leaves(item.numpy)):
                if field.is_float:
                    units = step_units(field.dtype, output_floats)
                    self._fields.perturb(live, buffer.original, field, units, probe)

    def _stray_write(self, name: str) -> str | None:
        """A change to a guard zone of the array, or to a part of it that the right outputs leave out."""
        buffer = self.buffers[name]
        memory = buffer.memory
        untouched = [(0, memory.start), (memory.end, memory.size)]
        if name in self._expected:
            untouched.append((buffer.start + self.outputs[name].values.nbytes, buffer.end))
        if any(self.has_changed(memory, begin, end) for begin, end in untouched):
            return f"it wrote outside {name}"
        # A reference may leave out an array that the kernel uses for scratch. The untuned call's outputs are complete.
        is_complete = any(output.must_change for output in self.outputs.values())
        is_input = all(self.buffers[output].memory is not memory for output in self._expected)
        if is_complete and is_input and self.has_changed(memory, buffer.start, buffer.end):
            return f"it wrote to {name}, which the untuned call only reads"
        return None

    def _doubts(self, names: Iterable[str]) -> list[Doubt]:
        """About these outputs, as the last run left them."""
        doubts = []
        for name in names:
            output, expected = self._expected[name]
            buffer = self.buffers[name]
            room = max(MOST_LISTED // len(output.fields), _LEAST_LISTED)
            for field in output.fields:
                looks_back = not buffer.is_blank and (output.must_change or field.allows_rounding)
                before = buffer.original if looks_back else None
                total, indices = self._fields.find_suspects(self._items(name), expected, before, field, room)
                if total:
                    doubts.append(self._doubt(name, field, total, indices))
        return doubts

    def _doubt(self, name: str, field: ItemField, total: int, indices: NDArray[np.int64]) -> Doubt:
        output = self.outputs[name]
        found = self._fields.gather(self._items(name), field, indices)
        before = self._bits_before(name, field, indices)
        size = output.values.size
        sample = np.random.default_rng(0).choice(size, min(size, _SAMPLED_ITEMS), replace=False)
        sampled = output.bits(field, sample)
        suspects = Suspects(
            field,
            right=field.numbers(output.bits(field, indices)),
            found=field.numbers(found),
            before=field.numbers(before),
            must_change=output.must_change or self.buffers[name].is_blank,
            written=field.numbers(sampled[sampled != self._bits_before(name, field, sample)]),
        )
        return Doubt(name, total, indices, found == before, suspects)

    def _with_probes(self, doubts: list[Doubt], action: Action, untuned: Action | None) -> list[Doubt]:
        if not (doubts and untuned and self._float_inputs()):
            return doubts
        runs = zip(doubts, self._runs(untuned, doubts), self._runs(action, doubts), strict=True)
        return [
            doubt._replace(suspects=replace(doubt.suspects, untuned=of_untuned, candidate=of_candidate))
            for doubt, of_untuned, of_candidate in runs
        ]

    def _runs(self, action: Action, doubts: Sequence[Doubt]) -> list[Readings]:
        rows: list[list[NDArray[Any]]] = [[] for _ in doubts]
        for probe in (None, *PROBES):
            self.run_afresh(action, probe)
            for own_rows, (name, _, indices, _, suspects) in zip(rows, doubts, strict=True):
                own_rows.append(suspects.field.numbers(self._fields.gather(self._items(name), suspects.field, indices)))
        return [Readings(plain, np.array(probed)) for plain, *probed in rows]

    def _items(self, name: str) -> Items:
        values = self.outputs[name].values
        return Items(self.buffers[name].live, values.size, values.itemsize)

    def _bits_before(self, name: str, field: ItemField, indices: NDArray[np.int64]) -> NDArray[Any]:
        buffer = self.buffers[name]
        if buffer.is_blank:
            return ~self.outputs[name].bits(field, indices)
        original = self._items(name)._replace(address=buffer.original)
        return self._fields.gather(original, field, indices)

    def _describe(self, doubt: Doubt, is_wrong: NDArray[np.bool_]) -> str:
        name, total, indices, is_as_before, suspects = doubt
        values = self.outputs[name].values
        count = np.count_nonzero(is_wrong) if len(indices) == total else total
        at = int(np.argmax(is_wrong))
        found, right = (suspects.field.item(each[at]) for each in (suspects.found, suspects.right))
        detail = "was not written" if is_as_before[at] else f"is {found!s}, not {right!s}"
        place = f"{name}[{', '.join(map(str, np.unravel_index(indices[at], values.shape)))}]"
        if suspects.field.dtype != values.dtype:
            place = f"the {suspects.field.dtype} at byte {suspects.field.offset} of {place}"
        return f"{name} is wrong: {count:,} of {values.size:,} items differ, and {place} {detail}"
