"""Answers for an old module or name, from the table."""

import sys
from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType

from handover._released import _Module
from handover._released.moved import MOVED


def find_module(old: str) -> ModuleSpec | None:
    home = _home(old)
    has_submodules = any(key.startswith(f"{old}.") for key in MOVED)
    if not (home or has_submodules or _names_that_left(old)):
        return None
    return ModuleSpec(old, _StandIn(), is_package=has_submodules or _is_package(home))


def find_name(module: ModuleType, name: str) -> object:
    old = module.__name__
    if row := MOVED.get(f"{old}:{name}"):
        new_module, _, new_name = row.partition(":")
        return getattr(import_module(new_module), new_name or name)
    home = _home(old)
    if name == "__all__" and (home or _names_that_left(old)):
        held = [*vars(module), *(vars(import_module(home)) if home else ())]
        return sorted({found for found in held if found[0] != "_"} | _names_that_left(old))
    if "__path__" in vars(module) and find_module(f"{old}.{name}"):
        return import_module(f"{old}.{name}")
    if home and hasattr(import_module(home), name):
        return getattr(import_module(home), name)
    raise AttributeError(f"module {old!r} has no attribute {name!r}", name=name, obj=module)


class _StandIn(Loader):
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Module(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        old = module.__name__
        # One module under both paths, so that a patch through the old one takes effect. A package
        # keeps its stand-in, or its files would load a second time under their old names.
        if (home := _home(old)) and "__path__" not in vars(module) and not _names_that_left(old):
            sys.modules[old] = import_module(home)


def _home(old: str) -> str | None:
    if old in MOVED:
        return MOVED[old]
    package, _, module = old.rpartition(".")
    new_package = _home(package) if package else None
    if _is_package(new_package) and find_spec(new := f"{new_package}.{module}"):
        return new
    return None


def _is_package(name: str | None) -> bool:
    return name is not None and hasattr(import_module(name), "__path__")


def _names_that_left(old: str) -> set[str]:
    return {key.partition(":")[2] for key in MOVED if key.startswith(f"{old}:")}
