"""The import hook, on a package and a table made for the purpose."""

import subprocess
import sys
from importlib import import_module

import pytest

from handover._released.moved import MOVED

FILES = {
    "__init__.py": "from handover import _released\n_released.keep_old_paths(__name__)",
    "kept.py": "stayed = 'stayed'",
    "new/__init__.py": "ORDER = 'order'",
    "new/first.py": "one = 'one'",
    "new/second.py": "two = 'two'",
    "wrappers.py": "retired = 'retired'",
    "phases/__pycache__/left-behind": "",
}
TABLE = {
    "shop.whole": "shop.new.first",
    "shop.split:one": "shop.new.first",
    "shop.split:deux": "shop.new.second:two",
    "shop.mostly": "shop.wrappers",
    "shop.mostly:two": "shop.new.second",
    "shop.kept:one": "shop.new.first",
    "shop.phases.step": "shop.new.second",
    "shop.phases:ORDER": "shop.new",
    "shop.renamed": "shop.new",
}


@pytest.fixture(autouse=True)
def shop(tmp_path, monkeypatch):
    for name, source in FILES.items():
        (file := tmp_path / "shop" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    for old, new in TABLE.items():
        monkeypatch.setitem(MOVED, old, new)
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] == "shop"]:
        del sys.modules[name]


@pytest.mark.parametrize(
    ("statement", "expression", "value"),
    [
        ("import shop.whole", "shop.whole.one", "one"),
        ("from shop import whole", "whole.one", "one"),
        ("from shop.whole import one", "one", "one"),
        ("from shop.whole import *", "one", "one"),
        ("import shop.split", "shop.split.deux", "two"),
        ("from shop import split", "split.one", "one"),
        ("from shop.split import *", "one, deux", ("one", "two")),
        ("from shop.mostly import retired, two", "retired, two", ("retired", "two")),
        ("from shop.mostly import *", "retired, two", ("retired", "two")),
        ("from shop.kept import one", "one", "one"),
        ("from shop.kept import *", "stayed, one", ("stayed", "one")),
        ("import shop.phases.step", "shop.phases.step.two", "two"),
        ("from shop.phases import ORDER, step", "ORDER, step.two", ("order", "two")),
        ("from shop.renamed import ORDER, first", "ORDER, first.one", ("order", "one")),
        ("from shop.renamed.second import two", "two", "two"),
    ],
)
def test_an_old_import_finds_the_new_home(statement, expression, value):
    exec(statement, scope := {})

    assert eval(expression, scope) == value


@pytest.mark.parametrize("old", ["shop.whole", "shop.renamed.first"])
def test_a_moved_module_is_loaded_once_under_its_new_name(old):
    assert import_module(old) is import_module("shop.new.first")
    assert import_module(old).__spec__.name == "shop.new.first"


@pytest.mark.parametrize(
    "statement",
    [
        "import shop.never",
        "import shop.phases.never",
        "import shop.renamed.never",
        "from shop import never",
        "from shop.kept import never",
        "from shop.split import never",
        "from shop.mostly import never",
    ],
)
def test_what_never_existed_is_still_an_import_error(statement):
    with pytest.raises(ImportError, match="never"):
        exec(statement, {})


@pytest.mark.parametrize(
    "module", ["handover.handlers.worker", "handover.handlers.gate", "handover_cli.main"]
)
def test_a_cold_start_loads_neither_the_table_nor_a_wrapper(module):
    script = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()

    assert [name for name in loaded if name.startswith("handover._released.")] == []
