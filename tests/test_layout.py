"""The rules of docs/architecture.md that the import contracts cannot state."""

import ast
from collections import Counter
from pathlib import Path

from thinc.api import Model

import snnlayers

PACKAGE = Path(snnlayers.__file__).parent
TREES = {file.relative_to(PACKAGE): ast.parse(file.read_text()) for file in PACKAGE.rglob("*.py")}


def files_with(matches):
    return {file.as_posix() for file, tree in TREES.items() if any(map(matches, ast.walk(tree)))}


def test_one_file_touches_thincs_private_names():
    private = {name for name in dir(Model) if name.startswith("_") and not name.endswith("__")}

    def touches(node):
        is_own = getattr(getattr(node, "value", None), "id", None) == "self"
        name = getattr(node, "attr", None) or getattr(node, "value", None)
        return isinstance(name, str) and name in private | {"_getframe"} and not is_own

    assert files_with(touches) == {"bridge/thinc_internals.py"}


def test_context_variables_are_for_a_users_block_or_for_state():
    found = files_with(lambda node: getattr(getattr(node, "func", None), "id", "") == "ContextVar")
    assert found == {
        "kernels/dispatch.py",
        "bridge/routes/passes.py",
        "bridge/routes/side_channel.py",
    }


def test_no_folder_has_more_than_a_dozen_modules():
    sizes = Counter(file.parent for file in TREES if not file.name.startswith("__"))
    assert max(sizes.values()) <= 12
