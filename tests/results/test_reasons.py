"""The cause of a failure comes first, in new reasons and in those that earlier releases stored."""

import pytest

from coopbench.results.reasons import MAX_REASON_LENGTH, cause_of, stored_reason

KERNEL = "_ZN8__main__7reverse12_3clocals_3e6kernelB2v4B12cw51cXTLSUwvE5ArrayIiLi1E1C7mutable7alignedE"
LINKER = "BuildError: nvJitLink could not link the kernel: nvJitLink error log: ptxas error   : "


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            f"{LINKER}Entry function '{KERNEL}' uses too much shared data (0x40000 bytes, 0xc000 max)",
            "Too much shared memory: the kernel declares 262,144 bytes, and the limit is 49,152.",
        ),
        (f"{LINKER}Unresolved extern function '_Z6helperPi'", "Unresolved extern function 'helper'"),
        (f"{LINKER}'{KERNEL}' needs more registers", "'__main__::reverse::kernel' needs more registers"),
        (
            "TypingError: Failed in cuda mode pipeline (step: nopython frontend)\n"
            "\x1b[1mUnknown attribute 'nope' of type int32\x1b[0m\n\nFile ...",
            "Unknown attribute 'nope' of type int32",
        ),
        (
            "TypingError: No implementation of function Function(<built-in function getitem>) found for signature:\n"
            " \n >>> getitem(array(int32, 1d, C), float64)\n \nThere are 18 candidate implementations:\n"
            "  Rejected as the implementation raised a specific error:\n    Unsupported array index type float64\n",
            "Numba cannot compile getitem(array(int32, 1d, C), float64): Unsupported array index type float64",
        ),
        ("out is wrong: 1 of 32 items differ", "out is wrong: 1 of 32 items differ"),
        ("_Z99 is no symbol", "_Z99 is no symbol"),
        ("a stray byte: \udcff", "a stray byte: \\udcff"),
    ],
)
def test_the_cause_comes_first_and_the_rest_stays(text, cause):
    stored = stored_reason(text)
    assert cause_of(text) == cause_of(stored) == stored.splitlines()[0] == cause
    assert stored_reason(stored) == stored
    assert len(stored.splitlines()) >= len(text.splitlines())
    assert "_ZN" not in stored


def test_a_huge_log_keeps_its_start_and_its_end():
    stored = stored_reason("the cause\n" + "a line of the log\n" * 500_000 + "the end")
    assert len(stored) < MAX_REASON_LENGTH
    assert stored.startswith("the cause\n")
    assert stored.endswith("the end")
    assert "characters are left out" in stored
