import ast
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import robustgnn


def find_circle(root):
    """Modules that import each other, also within functions or for type checking; or None."""
    paths = {
        ".".join(path.relative_to(root.parent).with_suffix("").parts): path
        for path in root.rglob("*.py")
    }
    modules = {name.removesuffix(".__init__") for name in paths}
    imports = {}
    for name, path in paths.items():
        found = imports[name.removesuffix(".__init__")] = set()
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                found.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), name.rpartition(".")[0])
                members = (f"{base}.{alias.name}" for alias in node.names)
                found.update(member if member in modules else base for member in members)
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        return error.args[1]
    return None


def test_no_modules_import_each_other():
    assert find_circle(Path(robustgnn.__file__).parent) is None


@pytest.mark.parametrize(
    "source",
    [
        "from .a import x",
        "def f():\n    from . import a",
        "if TYPE_CHECKING:\n    import package.a",
    ],
)
def test_a_circle_is_found(source, tmp_path):
    (root := tmp_path / "package").mkdir()
    (root / "a.py").write_text("from .b import y")
    (root / "b.py").write_text(source)
    assert set(find_circle(root)) == {"package.a", "package.b"}
