"""Runs a function once the program has imported a module, without importing it."""

import importlib.util
import sys
from collections.abc import Callable, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType


def when_imported(name: str, action: Callable[[], None]) -> None:
    if name in sys.modules:
        action()
    else:
        sys.meta_path.insert(0, _ImportHook(name, action))


class _ImportHook(MetaPathFinder):
    def __init__(self, name: str, action: Callable[[], None]) -> None:
        self._name = name
        self._action = action
        self._is_asking_others = False

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != self._name or self._is_asking_others:
            return None
        self._is_asking_others = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_asking_others = False
        if spec and spec.loader:
            spec.loader = _ThenAct(spec, spec.loader, self._action)
        return spec


class _ThenAct(Loader):
    """Stands in for a module's loader until the module runs."""

    def __init__(self, spec: ModuleSpec, loader: Loader, action: Callable[[], None]) -> None:
        self._spec = spec
        self._loader = loader
        self._action = action

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        # The import system binds a submodule to its parent only after this method, and the action may need that.
        parent, _, child = self._spec.name.rpartition(".")
        if parent:
            setattr(sys.modules[parent], child, module)
        self._action()
