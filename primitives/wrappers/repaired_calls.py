"""The C++ of a wrapper's call, with the repairs that the analysis of its kernel has asked for."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from coopbench.primitives.build import calls
from coopbench.primitives.build.calls import Argument, CppCall
from coopbench.primitives.build.codegen import assert_statement
from coopbench.primitives.frontends.traits import CHECKS_DATA, RUN, Repair
from coopbench.results.policy import Knobs

from .primitive import Primitive


def repaired_knobs(primitive: Primitive, knobs: Knobs, repair: Repair) -> Knobs:
    repaired = dict(knobs)
    if repair.is_blocked:
        repaired[primitive.knobs[0].name] = "vectorize"
    if repair.run:
        repaired[RUN] = repair.run
    if repair.checks_data:
        repaired[CHECKS_DATA] = True
    return repaired


def repaired_call(primitive: Primitive, knobs: Knobs, arguments: Mapping[str, Argument], repair: Repair) -> CppCall:
    call = primitive.call(knobs, **arguments)
    if repair.adds_valid and primitive.is_slowed_by_valid and call.blocks_per_cluster == 1:
        whole = primitive.call(knobs, **{name: each for name, each in arguments.items() if name != "valid"})
        call = _by_fullness(whole, call, primitive.tile_size(knobs))
    return replace(call, body=f"{_arrival_check(primitive)}\n{call.body}") if repair.checks_arrival else call


def _arrival_check(primitive: Primitive) -> str:
    """A thread that has returned takes no part in a barrier or a vote. The simulator sees for itself who is missing."""
    group, arrived = "block", "__syncthreads_count(1)"
    if primitive.lanes:
        group, arrived = "warp", "__popc(__ballot_sync(coopbench::warp_mask<B>(), 1) & coopbench::warp_mask<B>())"
    message = f"not every thread of the {group} calls {primitive.name}. Let no thread return or branch off before it."
    return assert_statement(f"{arrived} == B", message)


def _by_fullness(whole: CppCall, partial: CppCall, tile_size: int) -> CppCall:
    """A call that runs `whole` on a full tile, and `partial` on any other."""
    variants = {"whole": whole, "partial": partial}
    aliases = "".join(
        f"namespace {name} {{\n{call.aliases}\nusing Temp = {call.storage};\n}}\n" for name, call in variants.items()
    )
    aliases += "union Either { COOPBENCH_INLINE Either() {} whole::Temp of_whole; partial::Temp of_partial; };"
    whole_body, partial_body = (
        f"using namespace {name}; auto& temp = either.of_{name};\n{call.body}" for name, call in variants.items()
    )
    body = f"auto& either = temp;\nif (valid[0] >= {tile_size}) {{\n{whole_body}\n}} else {{\n{partial_body}\n}}"
    return replace(partial, aliases=aliases, body=body, storage="Either")


@dataclass(frozen=True)
class StructCopy(Primitive):
    """``copy = wrapper(value)``, which any thread may call by itself. On the simulator, structs are values already."""

    name = "struct_copy"

    def scratch_bytes(self, knobs: Knobs) -> int:
        return 0

    def call(self, knobs: Knobs, value: Argument) -> CppCall:
        parameters = (calls.scalar("value", value, self.dtype),)
        return CppCall(parameters, "", "result = value[0];", self.dtype, storage="cub::NullType")
