"""The object that a factory returns and a kernel calls."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypedDict

from coopbench.results.policy import Policy

from .calls import Argument, CallError, Shim
from .knobs import ITEMS, MIN_BLOCKS, SHAPE_KNOBS, THREADS, block_dim, tile_size
from .policies import resolve_policy
from .primitive import Primitive


class Options(TypedDict, total=False):
    """The keywords that every factory takes."""

    tile_size: int | None
    policy: Policy | None
    arch: str | None
    min_blocks_per_sm: int | None
    threads_in_block: int | None


Threads = int | tuple[int, ...] | None


class Wrapper:
    """A collective with all its knobs fixed. Call it inside a ``@cuda.jit`` kernel or device function."""

    def __init__(self, primitive: Primitive, policy: Policy, *, bounds_given: bool) -> None:
        # The front end has to be in place before Numba starts on a kernel that calls this.
        from . import frontend

        self._primitive = primitive
        self._policy = policy
        self._bounds_given = bounds_given
        self._numba_type_ = frontend.wrapper_type(self)

    @property
    def policy(self) -> Policy:
        """Its knobs, and those of the load and store that won beside it."""
        return replace(self._policy)

    @property
    def threads_per_block(self) -> Any:
        """The block to launch with: a count, or a tuple for a block of two or three dimensions."""
        return self._policy.knobs[THREADS.name]

    @property
    def items_per_thread(self) -> int:
        return int(self._policy.knobs[ITEMS.name])

    @property
    def tile_size(self) -> int:
        return tile_size(self._policy.knobs)

    @property
    def files(self) -> list[str]:
        """Empty, since linking is automatic. It lets ``link=wrapper.files`` stand."""
        return []

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError(f"{self} runs on the GPU. Call it inside a @cuda.jit kernel.")

    def __str__(self) -> str:
        shape = f"{self.threads_per_block}, {self.items_per_thread}"
        return f"{self._primitive.name}({self._primitive.dtype.name!r}, {shape})"

    def __repr__(self) -> str:
        knobs = " ".join(f"{knob.keyword}={self._policy.knobs[knob.name]!r}" for knob in self._primitive.knobs)
        return f"<{self} {knobs} from {self._policy.source} knobs>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (self._primitive, self._policy, self._bounds_given)

    def _signature(self) -> inspect.Signature:
        """The parameters of a call inside a kernel."""
        _, *parameters = inspect.signature(self._primitive.call).parameters.values()
        return inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters])

    def _shim(self, arguments: Mapping[str, Argument | None]) -> Shim:
        knobs = self._policy.knobs
        try:
            call = self._primitive.call(knobs, **arguments)
        except CallError as error:
            raise CallError(f"{self}: {error}") from None
        return Shim(call, block_dim(knobs), self._primitive.scratch_bytes(knobs))

    def _min_blocks(self) -> int:
        return int(self._policy.knobs[MIN_BLOCKS.name])


def _rebuild(primitive: Primitive, policy: Policy, bounds_given: bool) -> Wrapper:
    return Wrapper(primitive, policy, bounds_given=bounds_given)


def wrap(primitive: Primitive, threads: Threads, items: int | None, options: Options, **keywords: Any) -> Wrapper:
    """Finish a factory's work. `keywords` are the primitive's own knobs, None where left out."""
    if unknown := sorted(options.keys() - Options.__annotations__.keys()):
        known = ", ".join([*keywords, *Options.__annotations__])
        raise TypeError(f"{primitive.name} has no argument {unknown[0]!r}. Its knobs and options are {known}.")
    if (alias := options.get("threads_in_block")) is not None:
        if threads not in (None, alias):
            raise ValueError(f"threads_per_block={threads} and threads_in_block={alias} differ. Give only one.")
        threads = alias
    values = {**options, **keywords, THREADS.keyword: threads, ITEMS.keyword: items}
    given = {
        knob.name: values[knob.keyword]
        for knob in (*SHAPE_KNOBS, *primitive.knobs)
        if values.get(knob.keyword) is not None
    }
    policy = resolve_policy(
        primitive,
        given,
        tile=options.get("tile_size"),
        policy=options.get("policy"),
        arch=options.get("arch"),
    )
    return Wrapper(primitive, policy, bounds_given=MIN_BLOCKS.name in given)
