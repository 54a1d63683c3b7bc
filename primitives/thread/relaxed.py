"""One thread's load or store of a word that blocks pass to each other. A plain access would be a data race."""

from dataclasses import dataclass
from typing import Any

from coopbench.primitives.build import calls
from coopbench.primitives.build.calls import Argument, CppCall
from coopbench.primitives.items.dtypes import ItemType
from coopbench.primitives.wrappers.primitive import Primitive
from coopbench.primitives.wrappers.simulation import Array
from coopbench.primitives.wrappers.wrapper import Wrapper, wrap
from coopbench.results.policy import Knobs, Policy


@dataclass(frozen=True)
class _Relaxed(Primitive):
    """`dtype` is uint32 or uint64."""

    def scratch_bytes(self, knobs: Knobs) -> int:
        return 0

    @property
    def _qualifiers(self) -> str:
        return f"relaxed.gpu.u{8 * self.dtype.size}"

    @property
    def _register(self) -> str:
        return "l" if self.dtype.size == 8 else "r"


@dataclass(frozen=True)
class RelaxedLoad(_Relaxed):
    name = "relaxed_load"

    def call(self, knobs: Knobs, words: Argument, index: Argument) -> CppCall:
        parameters = calls.span("words", words, self.dtype, writes=False), *calls.counts(index=index)
        operands = f'"={self._register}"(result) : "l"(&words[index[0]])'
        body = f'asm volatile("ld.{self._qualifiers} %0, [%1];" : {operands} : "memory");'
        return CppCall(parameters, "", body, self.dtype, storage="cub::NullType")

    def simulate(self, knobs: Knobs, words: Array, index: Array) -> Any:
        return words[index[0, 0]]


@dataclass(frozen=True)
class RelaxedStore(_Relaxed):
    name = "relaxed_store"

    def call(self, knobs: Knobs, words: Argument, index: Argument, word: Argument) -> CppCall:
        parameters = (
            calls.span("words", words, self.dtype, writes=True),
            *calls.counts(index=index),
            *calls.scalars(self.dtype, word=word),
        )
        operands = f'"l"(&words[index[0]]), "{self._register}"(word[0])'
        body = f'asm volatile("st.{self._qualifiers} [%0], %1;" : : {operands} : "memory");'
        return CppCall(parameters, "", body, storage="cub::NullType")

    def simulate(self, knobs: Knobs, words: Array, index: Array, word: Array) -> None:
        words[index[0, 0]] = word[0, 0]


def relaxed_load(dtype: ItemType, policy: Policy) -> Wrapper:
    """``word = load(words, index)``, which any thread may call by itself."""
    return wrap(RelaxedLoad(dtype, lanes=1), None, None, {"policy": policy})


def relaxed_store(dtype: ItemType, policy: Policy) -> Wrapper:
    """``store(words, index, word)``, which any thread may call by itself."""
    return wrap(RelaxedStore(dtype, lanes=1), None, None, {"policy": policy})
