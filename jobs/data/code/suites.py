"""The `unittest` classes and the pytest-style tests of a script, found without running it."""

import ast
import re
from collections.abc import Iterator

from ...sandbox.inside import small_pytest

Function = ast.FunctionDef | ast.AsyncFunctionDef
Suite = Function | ast.ClassDef

_AROUND_TESTS = re.compile(r"(?:async)?(?:set_?up|tear_?down)", re.I)


def suites_of(tree: ast.Module) -> list[Suite]:
    """Return the top-level functions and classes that a test runner would run."""
    last = {node.name: node for node in tree.body if isinstance(node, Suite)}
    return [node for node in last.values() if any(_tests_in(node, tree))]


def run_with(suite: Suite, tree: ast.Module) -> Iterator[Function]:
    """Yield a suite's tests, and the fixtures and set-up functions that may run with them."""
    yield from _tests_in(suite, tree)
    for node in ast.walk(tree):
        if isinstance(node, Function) and (_is_fixture(node) or _AROUND_TESTS.match(node.name)):
            yield node


def unsupported_part(tree: ast.Module) -> str | None:
    """Return a part of pytest that the script uses, and that the sandbox's stand-in lacks."""
    has = {"pytest": {*small_pytest.__all__}, **small_pytest.METHODS}
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(ast.Name(holder), name) if name not in has.get(holder, [name]):
                return f"{holder}.{name}"
            case ast.ImportFrom("pytest", names):
                if other := {each.name for each in names} - has["pytest"]:
                    return f"pytest.{min(other)}"
            case ast.Name("pytestmark" as name) | ast.Attribute(attr="usefixtures" as name):
                return name
            case ast.Call(ast.Name("fixture") | ast.Attribute(attr="fixture" | "parametrize")):
                keywords = {each.arg or "" for each in node.keywords}
                if other := keywords & {"indirect", "params", "name"}:
                    return f"{min(other)}= of a fixture"
            case ast.FunctionDef(args=ast.arguments(args=taken)) if _is_fixture(node):
                if other := {each.arg for each in taken} - {"self", *_fixtures(tree)}:
                    return f"the fixture {min(other)}"
    return None


def _tests_in(node: Suite, tree: ast.Module) -> Iterator[Function]:
    if not isinstance(node, ast.ClassDef):
        if _is_test(node) and _can_be_called(node, [], tree):
            yield node
        return
    family = list(_with_bases(node, tree))
    is_unittest = any(ast.unparse(b).endswith("TestCase") for each in family for b in each.bases)
    if is_unittest or node.name.startswith("Test"):
        methods = (m for each in family for m in each.body if isinstance(m, Function))
        for method in filter(_is_test, methods):
            if is_unittest or _can_be_called(method, [node], tree):
                yield method


def _with_bases(node: ast.ClassDef, tree: ast.Module) -> Iterator[ast.ClassDef]:
    yield node
    for earlier in tree.body[: tree.body.index(node)]:
        if isinstance(earlier, ast.ClassDef) and earlier.name in map(ast.unparse, node.bases):
            yield from _with_bases(earlier, tree)


def _is_test(node: Function) -> bool:
    return node.name.startswith("test") and not _is_fixture(node)


def _is_fixture(node: Function) -> bool:
    return any(re.match(r"(\w+\.)?fixture\b", ast.unparse(each)) for each in node.decorator_list)


def _fixtures(tree: ast.Module) -> set[str]:
    own = (n.name for n in ast.walk(tree) if isinstance(n, Function) and _is_fixture(n))
    return {*own, *small_pytest.FIXTURES}


def _can_be_called(test: Function, holders: list[ast.ClassDef], tree: ast.Module) -> bool:
    """Whether each of the test's arguments is `self`, a mock, a parameter or a fixture."""
    taken = [each.arg for each in test.args.args]
    taken = taken[len(holders) : len(taken) - len(test.args.defaults)]
    decorators = [*test.decorator_list, *(d for each in holders for d in each.decorator_list)]
    parameters, mocks = set[str](), 0
    for call in (each for each in decorators if isinstance(each, ast.Call)):
        name, given = ast.unparse(call.func), [*call.args, *(k.value for k in call.keywords)]
        if name.endswith("parametrize") and given:
            parameters.update(re.findall(r"\w+", ast.unparse(given[0])))
        mocks += bool(re.search(r"\bpatch(\.object)?$", name))
    others = [name for name in taken if name not in parameters]
    return not others or len({*others} - _fixtures(tree)) <= mocks
