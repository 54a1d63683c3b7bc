"""Checks the counts that users give."""

import math
from numbers import Integral


def check_count(keyword: str, value: object, least: int, most: float = math.inf) -> None:
    """Refuse an argument that is neither None nor an integer in the range."""
    if value is None:
        return
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        limits = f"of {least} or more" if most == math.inf else f"from {least} to {most}"
        raise ValueError(f"{keyword}={value!r} is not valid. Use an integer {limits}.")
