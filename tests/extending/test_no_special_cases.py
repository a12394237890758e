"""Outside its own file and the registry, the source tests for no task, model or kind of column."""

import ast
from pathlib import Path

import pytest

import tfctr
from tfctr.registry import FEATURES, MODELS, TASKS
from tfctr.tasks.retrieval import Retrieval

SOURCE = Path(tfctr.__file__).parent
CLASSES = {name: registry[name] for registry in (TASKS, MODELS, FEATURES) for name in registry.built_in}
NETWORKS = [MODELS[name].network for name in MODELS.built_in]
# Each name, as text or of a class, with the module that owns it.
OWNERS = {name: kind.__module__ for name, kind in CLASSES.items()}
OWNERS |= {kind.__name__: kind.__module__ for kind in (*CLASSES.values(), *NETWORKS, Retrieval)}


def deciding_parts(tree):
    """The expressions on which code branches, or by which it looks something up."""
    for node in ast.walk(tree):
        match node:
            case ast.Compare():
                yield from (node.left, *node.comparators)
            case ast.Call(func=ast.Name(id="isinstance" | "issubclass")):
                yield node.args[1]
            case ast.match_case():
                yield node.pattern
            case ast.Dict() if all(key and OWNERS.keys() & names_in(key) for key in node.keys):
                yield from node.keys


def names_in(node):
    match node:
        case ast.Constant(value=name):
            yield name
        case ast.Name(id=name) | ast.Attribute(attr=name) if name[0].isupper():
            yield name
        case ast.Tuple() | ast.List() | ast.Set() | ast.BinOp() | ast.pattern():
            for child in ast.iter_child_nodes(node):
                yield from names_in(child)


def special_cases(source, module=""):
    named = ((part.lineno, name) for part in deciding_parts(ast.parse(source)) for name in names_in(part))
    return [(line, name) for line, name in named if OWNERS.get(name, module) != module]


@pytest.mark.parametrize(
    "source",
    [
        'task == "binary"',
        'model in ("fm", other)',
        "isinstance(feature, tfctr.Vector | None)",
        "type(model) is DeepFM",
        "match feature:\n case Numeric(): pass",
        '{"regression": 1}[task]',
    ],
)
def test_the_check_finds_a_special_case(source):
    assert len(special_cases(source)) == 1


def test_the_source_has_none():
    found = {}
    for path in set(SOURCE.rglob("*.py")) - {SOURCE / "registry.py"}:
        module = ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts)
        found[module] = special_cases(path.read_text(encoding="utf-8"), module)
    assert {module: cases for module, cases in found.items() if cases} == {}
