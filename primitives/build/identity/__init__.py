"""The identity of code: a walk over a function and all that it reaches, at two levels of detail.

A `fingerprint` keys a kernel's winners in tables, so it overlooks what cannot change the best knobs, such as
comments and the Python version. `identify` keys compiled code in caches, so it overlooks nothing.

A wrapper or a `RawOp` takes part through its method `_identity_parts(exact=)`, which gives what stands for it.
"""

from .exact import Identity, identify
from .fingerprint import fingerprint
from .watch import watch

__all__ = ["Identity", "fingerprint", "identify", "watch"]
