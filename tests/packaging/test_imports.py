import ast

import pytest

from harness.processes import ROOT

ENGINE = ROOT / "worker/tokenq_worker/engines/vllm"


def imported_by(path):
    """The top-level packages that a file imports, at any depth and through import_module."""
    names = set()
    for node in ast.walk(ast.parse(path.read_bytes())):
        match node:
            case ast.Import(aliases):
                names.update(alias.name for alias in aliases)
            case ast.ImportFrom(module, level=0):
                names.add(module)
            case ast.Call(
                ast.Name("import_module") | ast.Attribute(attr="import_module"),
                [ast.Constant(module), *_],
            ):
                names.add(module)
    return {name.partition(".")[0] for name in names}


def importers(folder, packages):
    return {path for path in (ROOT / folder).rglob("*.py") if imported_by(path) & packages}


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        ("schemas", {"tokenq", "tokenq_worker", "celery", "kombu", "fastapi", "vllm", "torch"}),
        ("producer", {"tokenq_worker", "celery", "kombu", "vllm", "torch"}),
        ("worker", {"tokenq"}),
    ],
)
def test_imports_go_one_way(folder, forbidden):
    assert importers(folder, {"tokenq_schemas"})
    assert importers(folder, forbidden | {"tests", "benchmarks", "examples"}) == set()


def test_only_the_engine_imports_vllm_or_torch():
    found = importers("worker", {"vllm", "torch"})
    assert found
    assert [path for path in found if not path.is_relative_to(ENGINE)] == []
