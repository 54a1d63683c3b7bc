"""Which of a kernel's arrays it is seen to write."""

import pytest
from support import ON_MLIR, cuda, types

import coopbench as cb
from coopbench.primitives import frontends
from coopbench.primitives.build.signatures import ArrayType
from coopbench.primitives.items.dtypes import INT32
from coopbench.primitives.machine.targets import Arch

load = cb.block.load("int32", 32, 2, "direct")
store = cb.block.store("int32", 32, 2, "direct")


def indexed(a, b, c):
    c[b[0]] = a[1]


def atomic(a, b, c):
    cuda.atomic.max(b, a[0], c[0])


def chosen(a, b, c):
    (a if b[0] else c)[cuda.threadIdx.x :][0] = 1


def looped(a, b, c):
    for i in range(cuda.threadIdx.x, len(a), 32):
        b[i] += a[i] * c[i]


def staged(a, b, c):
    shared = cuda.shared.array(32, types.int32)
    shared[a[0]] = b[0]
    cuda.syncthreads()
    print(shared[c[0]])


def wrapped(a, b, c):
    items = cuda.local.array(2, types.int32)
    load(a[c[0] :], items)
    store(b[c[1] :], items)


@pytest.mark.parametrize(
    ("order", "arch", "options"), [("C", 80, {}), ("A", 120, {}), ("C", 90, {"debug": not ON_MLIR, "opt": False})]
)
@pytest.mark.parametrize(
    ("kernel", "written"), [(indexed, "c"), (atomic, "b"), (chosen, "ac"), (looped, "b"), (staged, ""), (wrapped, "b")]
)
def test_writes_are_told_from_reads(kernel, written, order, arch, options):
    built = frontends.active().build(cuda.jit(**options)(kernel), (ArrayType(INT32, 1, order),) * 3, Arch(arch))
    # A 1-D array has one parameter for each field.
    places = [divmod(number, len(built.array_fields)) for number in built.cubin.written_parameters]
    assert "".join("abc"[array] for array, field in places if built.array_fields[field] == "address") == written
