"""A check in a kernel, for a fault that only the data on the GPU shows.

A thread that fails it ends the kernel, and with it the CUDA context. The driver prints the message, and the program's
next call or wait raises CUDA_ERROR_ASSERT. On the simulator, the launch raises a ValueError with the message.
"""

from dataclasses import dataclass

from coopbench.primitives.build import calls
from coopbench.primitives.build.calls import Argument, CppCall
from coopbench.primitives.build.codegen import assert_statement
from coopbench.primitives.items.dtypes import parse_dtype
from coopbench.primitives.wrappers.primitive import Primitive
from coopbench.primitives.wrappers.simulation import Array
from coopbench.primitives.wrappers.wrapper import Wrapper, wrap
from coopbench.results.policy import Knobs, Policy


@dataclass(frozen=True)
class Assertion(Primitive):
    message: str

    name = "assertion"

    def scratch_bytes(self, knobs: Knobs) -> int:
        return 0

    def call(self, knobs: Knobs, holds: Argument) -> CppCall:
        body = assert_statement("holds[0]", self.message)
        return CppCall(tuple(calls.scalars(self.dtype, holds=holds)), "", body, storage="cub::NullType")

    def simulate(self, knobs: Knobs, holds: Array) -> None:
        if not holds[0, 0]:
            raise ValueError(self.message)


def assertion(message: str, policy: Policy) -> Wrapper:
    """``check(holds)``, which any thread may call by itself. `policy` gives the kernel's block."""
    return wrap(Assertion(parse_dtype("bool"), message, lanes=1), None, None, {"policy": policy})
