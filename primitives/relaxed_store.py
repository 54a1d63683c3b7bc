"""One thread's store of a word that other blocks are polling. A plain store would be a data race."""

from dataclasses import dataclass

from coopbench.results.policy import Knobs, Policy

from .build import calls
from .build.calls import Argument, Call
from .dtypes import UINT64
from .primitive import Primitive
from .simulation import Array
from .wrapper import Wrapper, wrap


@dataclass(frozen=True)
class RelaxedStore(Primitive):
    name = "relaxed_store"

    def scratch_bytes(self, knobs: Knobs) -> int:
        return 0

    def call(self, knobs: Knobs, words: Argument, index: Argument, word: Argument) -> Call:
        parameters = (
            calls.span("words", words, UINT64, writes=True),
            *calls.counts(index=index),
            *calls.scalars(UINT64, word=word),
        )
        body = 'asm volatile("st.relaxed.gpu.u64 [%0], %1;" : : "l"(&words[index[0]]), "l"(word[0]) : "memory");'
        return Call(parameters, "", body, storage="cub::NullType")

    def simulate(self, knobs: Knobs, words: Array, index: Array, word: Array) -> None:
        words[index[0, 0]] = word[0, 0]


def relaxed_store(policy: Policy) -> Wrapper:
    """``store(words, index, word)``, which any thread may call by itself."""
    return wrap(RelaxedStore(UINT64, lanes=1), None, None, {"policy": policy})
