"""Keeps the import paths of release 0.1.0 working, by the table in `moved.py`.

Every cold start loads this file, so it only notices that a module or a name is missing. The table
and the wrappers beside it load when that happens.
"""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

_packages: set[str] = set()


def keep_old_paths(package: str) -> None:
    if not _packages:
        sys.meta_path.insert(0, _Finder())
    _packages.add(package)
    sys.modules[package].__class__ = _Module


class _Module(ModuleType):
    """Looks in the table for a name that it lacks."""

    def __getattr__(self, name: str) -> object:
        is_probe = name.startswith("_") and name != "__all__"
        # `from package import module` asks for the attribute before it imports the module.
        if is_probe or _on_disk(f"{self.__name__}.{name}", vars(self).get("__path__", ())):
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        from handover._released.lookup import find_name

        return find_name(self, name)


class _Loader(SourceFileLoader):
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Module(spec.name)


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if path is None or name.partition(".")[0] not in _packages or name.startswith(__name__):
            return None
        if spec := _on_disk(name, path):
            if isinstance(spec.loader, SourceFileLoader):
                spec.loader = _Loader(name, spec.loader.path)
            return spec
        from handover._released.lookup import find_module

        return find_module(name)


def _on_disk(name: str, path: Sequence[str]) -> ModuleSpec | None:
    spec = PathFinder.find_spec(name, path)
    # A removed package may leave its __pycache__ behind, which passes for a namespace package.
    return spec if spec and spec.origin else None
