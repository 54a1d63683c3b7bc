"""The user's C++ source, and the headers of their own that it includes."""

import functools
import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

# An #include names a file in quotes or in angle brackets, or else a macro does.
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include\b[ \t]*(?:"([^"\n]+)"|<([^>\n]+)>)?', re.MULTILINE)


@dataclass(frozen=True)
class CppSource:
    text: str

    def own_headers(self) -> tuple[tuple[str, str], ...] | None:
        """The path and a hash of each header outside the toolkit, as it is now. None if a macro names a header.

        NVRTC looks for a header beside the file that includes it, which for this source is the working folder.
        The paths are relative to that, so a project can move and keep its cache.
        """
        found: dict[Path, tuple[str, str]] = {}
        waiting = [(Path(), self.text)]
        while waiting:
            folder, text = waiting.pop()
            names = _included_names(text)
            if names is None:
                return None
            for name in names:
                header = folder / name
                if header.is_file() and (resolved := header.resolve()) not in found:
                    data = header.read_bytes()
                    found[resolved] = str(header), hashlib.sha256(data).hexdigest()
                    waiting.append((header.parent, data.decode(errors="replace")))
        return tuple(found.values())


@functools.lru_cache(maxsize=256)
def _included_names(text: str) -> tuple[str, ...] | None:
    """The names that may lead outside the toolkit: those in quotes, and absolute paths."""
    names = []
    for quoted, bracketed in _INCLUDE.findall(text):
        if not quoted and not bracketed:
            return None
        if quoted or bracketed.startswith("/"):
            names.append(quoted or bracketed)
    return tuple(names)
