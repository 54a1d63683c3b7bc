"""The path of every call: from the caller's arrays to a cached program and its results."""

import functools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
from cuda.bindings import driver
from numba.cuda import config

from coopbench.primitives.targets import NoGpuError, checked, current_gpu, describe_gpu
from coopbench.tuning.measure.instruments import upload
from coopbench.tuning.policy_choice import choose_policy

from .libraries import DEVICE, HOST, LOW_BITS, Allocator, Layout, library_of, stream_handle
from .plans import Chooser, Plan
from .running import Program, Simulation, gpu
from .views import View, extent

Planner = Callable[..., None]

#: Gives each kernel its knobs. A benchmark sets another, to run an operation with CUB's defaults.
chooser: ContextVar[Chooser] = ContextVar("chooser", default=choose_policy)

_KEPT_SIGNATURES = 1024
_SEVERAL = tuple, list


def call(planner: Planner, options: tuple[Any, ...], inputs: tuple[Any, ...], out: Any, stream: Any) -> Any:
    """Run `planner(plan, *inputs, *options)`'s plan, and give its one result or a tuple of them."""
    first = inputs[0]
    library = library_of(type(first))
    if library is HOST and not config.ENABLE_CUDASIM:
        return _delivered(
            _through_the_gpu(planner, options, inputs, _listed(out), 0 if stream is None else stream_handle(stream)),
            out,
        )
    asked = stream if stream is None else stream_handle(stream)
    address, layout, own = library.describe(first, asked)
    stream = own or 0 if asked is None else asked
    if out is None and asked is None and len(inputs) == 1:
        results, addresses = [], [address]
        signature = _signature(planner, options, 1, chooser.get(), layout)
        program = signature.usual or signature.program(())
    elif type(out) is type(first) and asked is None and len(inputs) == 1:
        # The general way below gives the same, but takes longer.
        target, its_layout, producer = library.describe(out, stream)
        results, addresses = [out], [address, target]
        program = (signature := _signature(planner, options, 1, chooser.get(), layout, its_layout)).program(addresses)
        if producer != stream and producer is not None:
            gpu(layout[DEVICE]).order(stream, producer)
    else:
        results, addresses = _listed(out), [address]
        key, producers = [planner, options, len(inputs), chooser.get(), layout], [] if own == stream else [own]
        for array in results if len(inputs) == 1 else (*inputs[1:], *results):
            address, layout, own = library_of(type(array)).describe(array, stream)
            addresses.append(address)
            key.append(layout)
            if own != stream:
                producers.append(own)
        program = (signature := _signature(*key)).program(addresses)
        for producer in producers:
            if producer is not None:
                gpu(layout[DEVICE]).order(stream, producer)
    for allocate in signature.allocators:
        array, address = allocate(first, stream)
        results.append(array)
        addresses.append(address)
    program.run(addresses, stream)
    if library is HOST:
        return _delivered(results, out)
    return results[0] if len(results) == 1 else tuple(results)


def _listed(out: Any) -> list[Any]:
    return [] if out is None else list(out) if isinstance(out, _SEVERAL) else [out]


def _delivered(results: list[Any], out: Any) -> Any:
    """A new NumPy array with no axes becomes a scalar."""
    if out is None:
        results = [each[()] if isinstance(each, np.ndarray) and not each.ndim else each for each in results]
    return results[0] if len(results) == 1 else tuple(results)


class _Signature:
    """Calls that differ only in their addresses. They share a program, unless their arrays overlap in other ways."""

    def __init__(
        self, planner: Planner, options: tuple[Any, ...], inputs: int, choose: Chooser, *layouts: Layout
    ) -> None:
        if len({library is HOST for library, *_ in layouts}) > 1:
            raise TypeError("some of the arrays are NumPy's and some are on a GPU. Pass all of one sort.")
        if len(devices := {layout[DEVICE] for layout in layouts}) > 1:
            raise ValueError(f"the arrays are on different GPUs: {sorted(devices)}. Move them to one.")
        (self._device,) = devices
        self._planner, self._options, self._inputs = planner, options, inputs
        self._views = [View(slot, 0, *layout[0].plain(layout)) for slot, layout in enumerate(layouts)]
        self._low_bits = tuple(layout[LOW_BITS] for layout in layouts)
        spans = [extent(view.shape, view.strides, view.item.size) for view in self._views]
        #: An output, an array before it, and the distances between their addresses at which they overlap.
        self._pairs = [
            (later, earlier, spans[earlier][0] - high, spans[earlier][1] - low)
            for later, (low, high) in list(enumerate(spans))[inputs:]
            for earlier in range(later)
            if self._views[later].size and self._views[earlier].size
        ]
        self._choose, self._apart = choose, (0,) * (len(layouts) - inputs)
        self._programs: dict[tuple[int, ...], Program | Simulation] = {}
        self._library = layouts[0][0]
        #: The program for arrays that are apart, once it is built.
        self.usual: Program | Simulation | None = None
        #: For the outputs, if the caller gives none.
        self.allocators: Sequence[Allocator] = ()

    def program(self, addresses: Sequence[int]) -> Program | Simulation:
        """With no addresses, it is for arrays that are apart."""
        overlaps = self._apart
        for later, earlier, least, most in self._pairs if addresses else ():
            if least < addresses[later] - addresses[earlier] < most:
                overlaps = self._with_overlap(overlaps, later, earlier, addresses[later] == addresses[earlier])
        if overlaps is self._apart and self.usual:
            return self.usual
        return self._programs.get(overlaps) or self._programs.setdefault(overlaps, self._build(overlaps))

    def _with_overlap(self, overlaps: tuple[int, ...], later: int, earlier: int, same_start: bool) -> tuple[int, ...]:
        """As a `Plan` takes them."""
        if earlier >= self._inputs:
            if same_start:
                raise ValueError("two of the arrays in out are the same memory. Pass one for each result.")
            return overlaps
        is_first = same_start and earlier == 0 and self._views[later]._replace(slot=0) == self._views[0]
        at = later - self._inputs
        return *overlaps[:at], 1 if is_first else 2, *overlaps[at + 1 :]

    def _build(self, overlaps: tuple[int, ...]) -> Program | Simulation:
        target = None if config.ENABLE_CUDASIM else describe_gpu(self._device)
        plan = Plan(target, self._views[self._inputs :], self._low_bits, overlaps, self._inputs, self._choose)
        self._planner(plan, *self._views[: self._inputs], *self._options)
        plan.finish()
        program = Simulation(plan, self._device) if config.ENABLE_CUDASIM else Program(plan, self._device)
        if not overlaps:
            self.allocators = [self._library.allocator(view, self._device) for view in plan.outputs]
        if not any(overlaps):
            self.usual = program
        return program


_signature = functools.lru_cache(_KEPT_SIGNATURES)(_Signature)


def _through_the_gpu(
    planner: Planner, options: tuple[Any, ...], inputs: Sequence[Any], given: Sequence[Any], stream: int
) -> list[Any]:
    """Copy NumPy arrays there and back."""
    if not all(isinstance(array, np.ndarray) for array in (*inputs, *given)):
        raise TypeError("some of the arrays are NumPy's and some are not. Pass all of one sort.")
    try:
        device = current_gpu().ordinal
    except NoGpuError as error:
        raise RuntimeError(
            f"cb.ops needs a GPU, but {error}. NUMBA_ENABLE_CUDASIM=1 runs it on the CPU, slowly."
        ) from None
    layouts = ((HOST, array.shape, None, array.dtype, device, 0) for array in (*inputs, *given))
    program = _signature(planner, options, len(inputs), chooser.get(), *layouts).program(())
    results = [np.empty(view.shape, view.item.numpy) for view in program.outputs]
    addresses = []
    with gpu(device).current():
        gpu(device).prepare_workspace()
        try:
            for array in (*inputs, *results):
                addresses.append(gpu(device).allocate(max(array.nbytes, 1), stream))
            checked(driver.cuStreamSynchronize(stream))
            for address, array in zip(addresses, inputs, strict=False):
                upload(address, np.ascontiguousarray(array))
            checked(driver.cuStreamSynchronize(0))
            program.run(addresses, stream)
            checked(driver.cuStreamSynchronize(stream))
            for address, array in zip(addresses[len(inputs) :], results, strict=True):
                checked(driver.cuMemcpyDtoH(array.ctypes.data, address, array.nbytes))
        finally:
            for address in addresses:
                driver.cuMemFreeAsync(address, stream)
    for target, result in zip(given, results, strict=False):
        target[...] = result
    return list(given) or results
