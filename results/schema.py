"""Checks the JSON objects in our files against the dataclasses that declare them.

A dataclass is the only declaration of its fields. To add one, add a line with a type from here and a default:

    gain_over_untuned: NonNegative | None = None

It is then written, read back and checked. msgspec does the checking, and this module words its findings.
"""

import contextlib
import functools
import inspect
import json
import math
import typing
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

#: The largest whole number that a float holds exactly. pandas and JavaScript compute in floats.
MAX_COUNT = 2**53
_MAX_REAL = 1e15
_SHOWN_LENGTH = 40
_FINDING_LENGTH = 160

# Each description ends the sentence "Write ...". The limits keep products and ratios of the values finite.
Count = Annotated[int, Meta(ge=0, le=MAX_COUNT, description="a whole number from 0 to 2^53")]
PositiveCount = Annotated[int, Meta(ge=1, le=MAX_COUNT, description="a whole number from 1 to 2^53")]
Real = Annotated[float, Meta(ge=-_MAX_REAL, le=_MAX_REAL, description="a number from -1e15 to 1e15")]
NonNegative = Annotated[float, Meta(ge=0, le=_MAX_REAL, description="a number from 0 to 1e15")]
Positive = Annotated[float, Meta(ge=1 / _MAX_REAL, le=_MAX_REAL, description="a positive number from 1e-15 to 1e15")]
Name = Annotated[str, Meta(min_length=1, description="a name in quotes")]
ArchName = Annotated[str, Meta(pattern=r"\Asm_[0-9]{2,4}\Z", description='an architecture, such as "sm_90"')]
Versions = Mapping[str, Annotated[str, Meta(max_length=200, description='a version in quotes, such as "3.0.1"')]]
KnobValues = Mapping[str, bool | Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | float | str]

_DESCRIPTIONS: dict[object, str] = {
    bool: "true or false",
    int: "a whole number of up to 64 bits",
    float: "a finite number",
    str: "text in quotes",
    Mapping: "an object",
}
_decoder_for: Callable[[Any], msgspec.json.Decoder[Any]] = functools.cache(msgspec.json.Decoder)


class FieldError(ValueError):
    """One field of a JSON object is wrong. The caller knows the file, and the line or entry."""


class NotJsonError(ValueError):
    """Some text is not JSON at all, as a line that was cut short is not."""


def wrong_value(field: str, value: object, wanted: str) -> FieldError:
    return FieldError(f'"{field}" cannot be {_shown(value)}. Write {wanted}')


def located(error: ValueError, place: str) -> ValueError:
    """An error from this module, with the line or entry that it is about."""
    message = str(error)
    return ValueError(f"{place} {message.removeprefix('it ')}" if message.startswith("it ") else f"{place}: {message}")


def struct_of(*declarations: type, **overrides: Any) -> type[msgspec.Struct]:
    """The JSON object that has all the fields of some dataclasses or named tuples, and no others.

    A struct is small and quick to make. `msgspec.structs.asdict` turns one into keywords.

    Args:
        overrides: Types for further fields, or in place of declared ones. Such a field is required. Another
            struct stands for a nested object, and None leaves the field out.
    """
    types = {}
    defaults = {}
    for declaration in declarations:
        for name, field in inspect.signature(declaration).parameters.items():
            types[name] = field.annotation
            if field.default is not field.empty and name not in overrides:
                defaults[name] = field.default
    fields = [(name, kind, defaults.get(name, msgspec.NODEFAULT)) for name, kind in (types | overrides).items() if kind]
    # An unknown field is refused, since it is either a mistyped one or one that rewriting the file would lose.
    return msgspec.defstruct("Fields", fields, kw_only=True, forbid_unknown_fields=True, gc=False)


def parse(text: bytes, struct: type[msgspec.Struct]) -> Any:
    """Raises a FieldError for a wrong field, and another ValueError if the text is not a JSON object."""
    try:
        return _decoder_for(struct).decode(text)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        _check_fields(parse_object(text), struct)
        raise FieldError(str(error)) from None


def parse_object(text: bytes) -> dict[str, Any]:
    """A JSON object, with no check of its fields."""
    with contextlib.suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        return msgspec.json.decode(text, type=dict[str, Any])
    # Python's own parser is slower. It takes NaN and huge numbers too, so that the field which has one can be named.
    try:
        found = json.loads(text.decode("utf-8-sig"), parse_int=_parse_int)
    except UnicodeError:
        raise NotJsonError("it is not UTF-8 text") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}" if b"\n" in text else f"column {error.colno}"
        raise NotJsonError(f"it is not a JSON object ({error.msg.removesuffix(' at')} at {place})") from None
    if not isinstance(found, dict):
        raise ValueError("it is not a JSON object")
    return found


def _check_fields(fields: dict[str, Any], struct: type[msgspec.Struct], prefix: str = "") -> None:
    """Raise a FieldError for the first field that is wrong."""
    for name, value in fields.items():
        if name not in struct.__annotations__:
            raise FieldError(
                f"{_shown(prefix + name)} is not a known field. Correct its name, or upgrade coopbench if a "
                "later release wrote it"
            )
        _check_value(prefix + name, value, struct.__annotations__[name])
    for field in msgspec.structs.fields(struct):
        if field.required and field.name not in fields:
            raise FieldError(f'"{prefix}{field.name}" is missing. Add it')


def _check_value(field: str, value: object, kind: Any) -> None:
    """Raise a FieldError unless the value has the annotated type. Inside an object, it names the member."""
    try:
        _decoder_for(kind).decode(json.dumps(value))
        return
    except msgspec.ValidationError as error:
        finding, _, path = str(error).partition(" - at `$")
        fault = f'"{field}{path.removesuffix("`")}" is wrong: {finding[:_FINDING_LENGTH]}'
    except (msgspec.DecodeError, RecursionError):
        fault = f'"{field}" is nested too deeply, or holds NaN, infinity or text that is not Unicode'
    if isinstance(value, dict):
        if typing.get_origin(kind) is Mapping:
            for name, member in value.items():
                _check_value(f"{field}.{_shown(name)[1:-1]}", member, typing.get_args(kind)[1])
        elif _is_struct(kind):
            _check_fields(value, kind, f"{field}.")
        elif any(map(_is_struct, typing.get_args(kind))):
            # A union of structs may nest to any depth, so here the path that msgspec found is used.
            raise FieldError(fault)
    raise wrong_value(field, value, describe(kind))


def _is_struct(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, msgspec.Struct)


def check_format(fields: Mapping[str, Any], supported: int) -> None:
    """This comes before the other fields, since a later format may have different ones."""
    if "format" not in fields:
        raise FieldError('"format" is missing, so this may be another kind of file')
    found = fields["format"]
    if type(found) is int and supported < found <= MAX_COUNT:
        raise FieldError(f'its "format" is {found} and this release reads {supported}; upgrade coopbench')
    if type(found) is not int or found != supported:
        raise wrong_value("format", found, f"the number {supported}")


def _parse_int(digits: str) -> int | float:
    """Python refuses to convert thousands of digits. As infinity, such a number fails its own field's check."""
    try:
        return int(digits)
    except ValueError:
        return math.inf


def describe(kind: Any) -> str:
    """What an annotation allows, in words."""
    origin = typing.get_origin(kind)
    arguments = typing.get_args(kind)
    if origin is Annotated:
        return str(arguments[1].description or describe(arguments[0]))
    if origin is Literal:
        return "one of " + ", ".join(map(_shown, arguments))
    if origin in (list, tuple):
        return f"a list in which each item is {describe(arguments[0])}"
    if description := _DESCRIPTIONS.get(origin or kind):
        return description
    alternatives = [describe(each) for each in arguments if each is not type(None)]
    return ", or ".join(dict.fromkeys(alternatives)) or "an object"


def _shown(value: object) -> str:
    """A value as the file spells it, cut short and with control characters escaped."""
    try:
        text = json.dumps(value)
    except RecursionError:
        return "nested so deeply"
    return text if len(text) <= _SHOWN_LENGTH else f"{text[:_SHOWN_LENGTH]}… ({len(text):,} characters)"
