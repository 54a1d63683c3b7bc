"""Finds the cause in the text of a failure, which compilers bury behind prefixes and mangled names."""

import re
import string

#: A longer text loses its middle, so that a line of a record stays within its limit.
MAX_REASON_LENGTH = 40_000
_NO_REASON = "no reason given"

_MANGLED_NAME = re.compile(r"\b_Z(N?)(\d[\w$]*)")
_NAME_LENGTH = re.compile(r"\d{1,4}")
_NUMBER = re.compile(r"-?(\d|\bnan\b|\binf\b)[\w.,+-]*")
_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*m")
_TOO_MUCH_SHARED = re.compile(r"uses too much shared data \(0x([\da-f]{1,16}) bytes, 0x([\da-f]{1,16}) max\)")
# These say which tool passed the error on, and nothing about its cause.
_PREFIXES = re.compile(
    r"(BuildError: |(\w+: )?Failed in \w+ mode pipeline \(step: [^)]*\)\s*"
    r"|nvJitLink could not link the kernel: |nvJitLink error log: |ptxas (error|fatal) *: )*"
)
# Numba lists every overload that it tried, and the one that came closest says what was wrong.
_REJECTED_OVERLOAD = re.compile(r"raised a specific error:\s+(.+)")
_UNMATCHED_CALL = re.compile(r"No implementation of function .* found for signature:\s+>>> (.+)")


def stored_reason(text: str) -> str:
    """The text of a failure as a trial keeps it: a line with the cause, and then all of it, with names demangled."""
    text = _readable(text)
    cause = _find_cause(text)
    return text if text.startswith(cause) else f"{cause}\n\n{text}"


def cause_of(reason: str | None) -> str:
    """The cause as one line, also for the reasons that earlier releases stored without such a line."""
    return _find_cause(_readable(reason or "")) or _NO_REASON


def kind_of_cause(reason: str | None) -> str:
    """Equal for two failures whose causes differ only in their numbers."""
    return _NUMBER.sub("#", cause_of(reason))


def _readable(text: str) -> str:
    if len(text) > MAX_REASON_LENGTH:
        kept = MAX_REASON_LENGTH // 4
        text = f"{text[:kept]}\n[{len(text) - 2 * kept:,} characters are left out]\n{text[-kept:]}"
    # Bytes that were not UTF-8 come as lone surrogates, which no file can hold.
    text = text.encode(errors="backslashreplace").decode()
    return _MANGLED_NAME.sub(_demangled, _COLOUR_CODE.sub("", text)).strip(f"\0{string.whitespace}")


def _find_cause(text: str) -> str:
    text = _PREFIXES.sub("", text, count=1)
    first_line = text.partition("\n")[0].strip()
    if shared := _TOO_MUCH_SHARED.search(first_line):
        used = int(shared[1], 16)
        limit = int(shared[2], 16)
        return f"Too much shared memory: the kernel declares {used:,} bytes, and the limit is {limit:,}."
    if "No implementation of function" in first_line and (call := _UNMATCHED_CALL.search(text)):
        rejection = _REJECTED_OVERLOAD.search(text)
        return f"Numba cannot compile {call[1].strip()}" + (f": {rejection[1].strip()}" if rejection else "")
    return first_line


def _demangled(match: re.Match[str]) -> str:
    """The qualified name in an Itanium ABI symbol, whose parts each follow their length. Its signature is dropped.

    A full demangler would keep the signature, and the hundred characters in which Numba encodes its options.
    """
    is_nested = bool(match[1])
    rest = match[2]
    parts: list[str] = []
    while (length := _NAME_LENGTH.match(rest)) and (is_nested or not parts):
        end = length.end() + int(length[0])
        if end > len(rest):
            return match[0]
        parts.append(rest[length.end() : end])
        rest = rest[end:]
    # This is how Numba spells the `<locals>` in the name of a nested function.
    return "::".join(part for part in parts if part != "_3clocals_3e")
