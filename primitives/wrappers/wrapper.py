"""The object that a factory returns and a kernel calls."""

import functools
import hashlib
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, ParamSpec, TypedDict, TypeVar

from coopbench.primitives import frontends
from coopbench.primitives.build import calls
from coopbench.primitives.build.calls import Argument, CallError, InterleavedShim, Shim
from coopbench.primitives.build.needs import Block, CallSite
from coopbench.primitives.frontends.protocol import Collective
from coopbench.primitives.frontends.traits import NO_REPAIR, Repair, Traits
from coopbench.primitives.items.dtypes import ItemType, parse_dtype
from coopbench.primitives.items.structs import DType
from coopbench.primitives.policy.knobs import ITEMS, MIN_BLOCKS, SHAPE_KNOBS, THREADS, block_dim
from coopbench.primitives.policy.lookup import pass_over_winner
from coopbench.results.policy import Knobs, Policy

from .policies import next_best_knobs, parse_tile, resolve_policy
from .primitive import Primitive
from .probe import ProbePolicy
from .repaired_calls import StructCopy, repaired_call, repaired_knobs


class Options(TypedDict, total=False):
    """The keywords that every factory takes."""

    tile_size: int | None
    policy: Policy | None
    arch: str | None
    min_blocks_per_sm: int | None
    threads_in_block: int | None


P = ParamSpec("P")
W = TypeVar("W", bound="Wrapper")
Threads = int | tuple[int, ...] | None


class Wrapper(Collective):
    """A collective with all its knobs fixed. Call it inside a kernel or a device function."""

    #: The attributes that are wrappers themselves, which a kernel calls as methods.
    _methods: tuple[str, ...] = ()

    def __init__(self, primitive: Primitive, policy: Policy, bounds_given: bool, repair: Repair = NO_REPAIR) -> None:
        self._primitive = primitive
        self._policy = policy
        self._bounds_given = bounds_given
        self._repair = repair
        self._shims: dict[tuple[tuple[str, Argument], ...], Shim] = {}
        # The hooks must be in place before a compiler starts on a kernel that calls the wrapper.
        frontends.hook_into_compilers()

    @property
    def policy(self) -> Policy:
        """Its knobs, and those of the load and store that were tuned with it. Pass it to the other factories."""
        return replace(self._policy)

    @property
    def threads_per_block(self) -> Any:
        """The block to launch with: a count, or a tuple for a block of two or three dimensions."""
        return self._policy.knobs[THREADS.name]

    @property
    def items_per_thread(self) -> int:
        """The length of the local array in which each thread holds its part of a tile."""
        return int(self._policy.knobs[ITEMS.name])

    @property
    def tile_size(self) -> int:
        """How many items one block, or one logical warp, works on in a call."""
        return self._primitive.tile_size(self._policy.knobs)

    @property
    def threads_per_warp(self) -> int:
        """The size of a logical warp. It is 32 for a block's collective."""
        return self._primitive.lanes or 32

    @property
    def blocks_per_cluster(self) -> int:
        """How many blocks make each call together. The grid must be a multiple of it."""
        return self._primitive.blocks_per_cluster(self._policy.knobs)

    @property
    def storage_bytes(self) -> int:
        """The length of a uint8 ``cuda.shared.array`` to pass as ``storage=``. It has room to be aligned."""
        return self._primitive.storage_bytes(self._policy.knobs)

    @property
    def files(self) -> list[str]:
        """Empty, since linking is automatic. It lets ``link=wrapper.files`` stand."""
        return []

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not frontends.is_simulating():
            raise TypeError(f"{self} runs on the GPU. Call it inside a @cb.jit or @cuda.jit kernel.")
        return frontends.active().call_in_python(self, args, kwargs)

    def __str__(self) -> str:
        shape = f"{self.threads_per_block}, {self.items_per_thread}"
        return f"{self._primitive.name}({self._primitive.dtype.name!r}, {shape})"

    def __repr__(self) -> str:
        knobs = " ".join(f"{knob.keyword}={self._policy.knobs[knob.name]!r}" for knob in self._primitive.knobs)
        return f"<{self} {knobs} from {self._policy.source} knobs>"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._primitive, self._policy, self._bounds_given)

    @functools.cached_property
    def _numba_type_(self) -> object:
        """numba-cuda asks any value for this."""
        return frontends.load(frontends.NUMBA_CUDA).wrapper_type(self)

    @functools.cached_property
    def _signature(self) -> inspect.Signature:  # type: ignore[override]
        """The parameters of a call inside a kernel. Those that `call` takes by keyword alone come after `storage`."""
        _, *parameters = inspect.signature(self._primitive.call).parameters.values()
        parameters.append(inspect.Parameter("storage", inspect.Parameter.POSITIONAL_OR_KEYWORD, default=None))
        parameters.sort(key=lambda each: each.kind)
        return inspect.Signature(
            [each.replace(annotation=each.empty, kind=each.POSITIONAL_OR_KEYWORD) for each in parameters]
        )

    @functools.cached_property
    def _type_name(self) -> str:  # type: ignore[override]
        """Equal wrappers have one type, so a device function that takes one is compiled once.

        Numba keeps the first instance of a type, so the name covers all that a build asks of the wrapper. That includes
        the key of its table entry, which decides what replaces its knobs if they are refused.
        """
        entry = self._policy._entry
        identity = repr((self._identity_parts(exact=True), entry.problem if entry else None))
        return f"{self._primitive.name}[{hashlib.sha256(identity.encode()).hexdigest()[:16]}]"

    @functools.cached_property
    def _traits(self) -> Traits:  # type: ignore[override]
        knobs = self._policy.knobs
        return replace(
            self._primitive.traits(knobs),
            is_tile_given=self._policy._is_tile_given,
            follows_striped_load="striped" in (knobs.get("load_algorithm"), knobs.get("warp_load_algorithm")),
        )

    def _repaired(self, repair: Repair) -> "Wrapper":
        policy = replace(self._policy, knobs=repaired_knobs(self._primitive, self._policy.knobs, repair))
        return Wrapper(self._primitive, policy, self._bounds_given, repair)

    def _struct_copier(self, dtype: DType) -> "Wrapper":
        return Wrapper(StructCopy(parse_dtype(dtype), lanes=1), self._policy, self._bounds_given)

    def _shim(self, arguments: Mapping[str, Argument]) -> Shim:
        if (key := tuple(arguments.items())) not in self._shims:
            self._shims[key] = self._make_shim(arguments, self._policy.knobs)
        return self._shims[key]

    def _make_shim(self, arguments: Mapping[str, Argument], knobs: Knobs) -> Shim:
        primitive, arguments = self._primitive, dict(arguments)
        storage = arguments.pop("storage", None)
        try:
            call = repaired_call(primitive, knobs, arguments, self._repair)
            if storage and call.own_storage:
                raise CallError(f"it works in {call.own_storage.name}, and has no use for storage=. Leave that out.")
            if storage:
                own = calls.storage("storage", storage, self.storage_bytes)
                call = replace(call, parameters=(*call.parameters, own))
        except CallError as error:
            raise CallError(f"{self}: {error}") from None
        kind = InterleavedShim if primitive.is_interleaved else Shim
        return kind(call, block_dim(knobs), primitive.lanes, primitive.block_scratch_bytes(knobs))

    def _block(self) -> Block:
        return Block(block_dim(self._policy.knobs), str(self))

    def _call_site(self, shim: Shim) -> CallSite:
        def stand_ins() -> Iterator[Shim]:
            arguments = next(dict(key) for key, made in self._shims.items() if made == shim)
            for knobs in next_best_knobs(self._primitive, self._policy):
                yield replace(self._make_shim(arguments, knobs), stands_in_for=shim.symbol)

        min_blocks = int(self._policy.knobs[MIN_BLOCKS.name])
        note_refusal = functools.partial(pass_over_winner, self._policy)
        return CallSite(str(self), shim, min_blocks, self._bounds_given, stand_ins, note_refusal)

    def _identity_parts(self, *, exact: bool) -> object:
        if exact:
            knobs = sorted(self._policy.knobs.items())
            return self._primitive, knobs, self._bounds_given, self._policy._is_tile_given, self._repair
        # The knobs depend on the GPU, and a kernel's fingerprint must not.
        return self._primitive

    def _simulate(self, blocks: Sequence[Mapping[str, Any]]) -> list[Any]:
        """From the arguments of each block of a cluster to its result. Any other group is a list of one."""
        if len(blocks) > 1:
            return self._primitive.simulate_cluster(self._policy.knobs, blocks)
        return [self._primitive.simulate(self._policy.knobs, **blocks[0])]


def wrap(primitive: Primitive, threads: Threads, items: int | None, options: Options, **keywords: Any) -> Wrapper:
    """Finish a factory's work. `keywords` are the primitive's own knobs, None where left out."""
    return wrap_as(Wrapper, primitive, threads, items, options, **keywords)


def wrap_as(
    kind: type[W], primitive: Primitive, threads: Threads, items: int | None, options: Options, **keywords: Any
) -> W:
    """`wrap`, for a subclass of `Wrapper`."""
    if unknown := sorted(options.keys() - Options.__annotations__.keys()):
        known = ", ".join([*keywords, *Options.__annotations__])
        raise TypeError(f"{primitive.name} has no argument {unknown[0]!r}. Its knobs and options are {known}.")
    _refuse_fp8(primitive)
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
    tile = parse_tile(options.get("tile_size"))
    if tile and primitive.lanes:
        if tile % primitive.lanes or given.setdefault(ITEMS.name, tile // primitive.lanes) * primitive.lanes != tile:
            raise ValueError(f"tile_size={tile} must be threads_per_warp ({primitive.lanes}) × items_per_thread.")
        tile = None
    parent = options.get("policy")
    policy = resolve_policy(primitive, given, tile=tile, policy=parent, arch=options.get("arch"))
    has_given_threads = THREADS.name in given or primitive.lanes
    is_tile_given = tile or (ITEMS.name in given and has_given_threads) or (parent and parent._is_tile_given)
    policy = replace(policy, _is_tile_given=bool(is_tile_given or (primitive.fixed_tile and parent is None)))
    if isinstance(parent, ProbePolicy):
        policy = parent.record(primitive, given, tile, policy)
    return kind(primitive, policy, bounds_given=MIN_BLOCKS.name in given)


def _refuse_fp8(primitive: Primitive) -> None:
    for item in vars(primitive).values():
        if isinstance(item, ItemType) and item.is_fp8 and not primitive.takes_fp8:
            raise ValueError(
                f"{primitive.name} cannot work in {item}, which is only a type for memory. Build it for float32, and "
                f'give the load and the store memory_dtype="{item}".'
            )


def summing(factory: Callable[P, Wrapper]) -> Callable[P, Wrapper]:
    """The sum that goes with a reduction's or scan's factory."""
    signature = inspect.signature(factory)

    def add(*args: P.args, **kwargs: P.kwargs) -> Wrapper:
        if "op" in kwargs:
            raise TypeError(f"{add.__name__} has no argument 'op'. Use {factory.__name__}.")
        return factory(*args, **kwargs)

    add.__name__ = add.__qualname__ = factory.__name__.replace("reduce", "sum").replace("scan", "sum")
    add.__module__, add.__doc__ = factory.__module__, f'`{factory.__name__}` with ``op="+"``.'
    kept = [parameter for name, parameter in signature.parameters.items() if name not in ("op", "commutative")]
    add.__signature__ = signature.replace(parameters=kept)  # type: ignore[attr-defined]
    return add
