import ast
from pathlib import Path

import robustgnn

ORDER = [
    *(
        "__version__",
        "_files",
        "_jit",
        "_progress",
        "_random",
        "_ranks",
        "graph",
        "ops",
        "transforms",
        "nn",
        "tasks",
        "threats",
    ),
    *("attack", "training", "certify", "models", "datasets", "evaluation", "cli"),
]


def test_imports_point_up_the_list():
    root, wrong = Path(robustgnn.__file__).parent, []
    for path in root.glob("*/**/*.py"):
        parts = path.relative_to(root).parts
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom) and node.level == len(parts):
                names = [node.module.split(".")[0]] if node.module else [a.name for a in node.names]
                wrong += [(parts, n) for n in names if ORDER.index(n) > ORDER.index(parts[0])]
            elif isinstance(node, (ast.Import, ast.ImportFrom)) and "robustgnn" in ast.unparse(
                node
            ):
                wrong.append((parts, "an absolute import"))
    assert wrong == []
