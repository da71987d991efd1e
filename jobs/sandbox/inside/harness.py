"""Inside the sandbox: the names that a program is given, and how its tests run beside it.

Tests cannot replace a program's names. An object that equals everything fails the tests.
"""

import ast
import builtins
import contextlib
import gc
import importlib
import operator
import symtable
import sys
import types
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

Span = tuple[int, int, int, int]
"""The line and the column where a piece of the tests begins, and those where it ends."""

TESTS_FILE = "<tests>"
_CHECK, _NOTE, _FORGET = "__honest__", "__note__", "__forget__"
RUN_SUITES = "__run_suites__"
"""A script ends by calling this on the test functions and classes that it does not run itself."""
LONG_LINE = 1000
"""A list that is assigned on a line of more characters is data, and is not looked into."""
_ATOMS = {int, float, complex, bool, str, bytes, type(None)}
_OPERATORS = ("__eq__", "__ne__", "__sub__", "__rsub__", "__contains__", "__lt__", "__gt__")
_NATIVE = (types.WrapperDescriptorType, types.MethodDescriptorType, type(None))
_UNEQUAL: list[tuple[Any, Any]] = [
    (object(), object()), (0, 1), (True, False), (0.5, 1.5), ("a", "b"),
    ([0], [1]), ((0,), (1,)), ({0}, {1}), ({0: 0}, {1: 1}),
]  # fmt: skip
_FAR = 10**15
_LEETCODE_MODULES = (
    "string re datetime typing collections heapq bisect copy math random statistics itertools "
    "functools operator io sys json"
)
_LEETCODE_CLASSES = """
class ListNode:
    def __init__(self, val=0, next=None):
        self.val, self.next = val, next

class TreeNode:
    def __init__(self, val=0, left=None, right=None):
        self.val, self.left, self.right = val, left, right
"""


@cache
def leetcode_names() -> dict[str, Any]:
    names: dict[str, Any] = {}
    modules = _LEETCODE_MODULES.split()
    exec("".join(f"from {name} import *\n" for name in modules) + _LEETCODE_CLASSES, names)
    exec(f"import {', '.join(modules)}", names)
    return {name: value for name, value in names.items() if not hasattr(builtins, name)}


def supply_leetcode_names() -> None:
    """Add LeetCode's names as built-ins, so that the program and its tests can shadow them."""
    vars(builtins).update(leetcode_names())
    sys.setrecursionlimit(50_000)


class Tests(NamedTuple):
    run: Callable[[dict[str, Any]], None]
    """Runs the tests on a program's names, and raises unless they hold."""
    source: str
    statements: list[Span]
    returned: dict[Span, object]
    """What the program's calls gave in the assertion that is running, or that has failed."""

    def source_of(self, span: Span) -> str:
        first, start, last, end = span
        lines = self.source.encode().splitlines()[first - 1 : last]  # a column counts bytes
        lines[-1] = lines[-1][:end]
        return b"\n".join(lines)[start:].decode()


@lru_cache(maxsize=1)  # a question's programs follow one another
def compile_tests(source: str) -> Tests:
    tree, run = ast.parse(source, TESTS_FILE), exec
    symbols = symtable.symtable(source, TESTS_FILE, "exec").get_symbols()
    bound = {each.get_name() for each in symbols if each.is_assigned() or each.is_imported()}
    nodes = _nodes_of(tree)
    statements = [_span_of(node) for node in nodes if isinstance(node, ast.stmt)]
    assertions = [node for node in nodes if _is_assertion(node)]
    _check_values(nodes, _programs_calls(assertions, nodes))
    for assertion in assertions:
        _forget_once_passed(assertion)
    future = compile(source, TESTS_FILE, "exec").co_flags if "__future__" in source else 0
    steps = [compile(ast.Module([node], []), TESTS_FILE, "exec", future) for node in tree.body]
    has_suites = RUN_SUITES in source or "pytest" in source
    suites = importlib.import_module(".suites", __package__) if has_suites else None
    returned: dict[Span, object] = {}

    def note(value: object, span: Span) -> object:
        returned[span] = value
        return value if type(value) in _ATOMS else honest(value)

    def run_tests(program: dict[str, Any]) -> None:
        # Where both use a name, such as `check`, each keeps its own.
        own = program if bound.isdisjoint(program) else dict(program)
        shared = set() if own is program else bound - program.keys()
        own |= {_CHECK: honest, _NOTE: note, _FORGET: returned.clear}
        if suites:
            suites.prepare(own)
            own[RUN_SUITES] = partial(suites.run_suites, own)
        for step in steps:
            run(step, own)
            program.update({key: own[key] for key in shared if key in own})

    return Tests(run_tests, source, statements, returned)


def _span_of(node: Any) -> Span:
    return node.lineno, node.col_offset, node.end_lineno, node.end_col_offset


def _nodes_of(tree: ast.Module) -> list[ast.AST]:
    nodes: list[ast.AST] = [tree]
    for node in nodes:
        is_list = isinstance(node, ast.Assign) and isinstance(node.value, ast.List)
        if not (is_list and getattr(node, "end_col_offset", 0) > LONG_LINE):
            nodes += ast.iter_child_nodes(node)
    return nodes


def _is_assertion(node: ast.AST) -> bool:
    """Whether it is an `assert`, or a call such as `self.assertTrue(...)`."""
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        function = node.value.func
        return str(getattr(function, "attr", getattr(function, "id", ""))).startswith("assert")
    return isinstance(node, ast.Assert)


def _programs_calls(assertions: list[Any], nodes: list[ast.AST]) -> set[ast.AST]:
    """Find the calls whose values are kept for a failure's message.

    A call of a built-in or of the tests' own function may give the expected value, and is not kept.
    """
    others = {"self", *vars(builtins)}
    for node in nodes:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            others.add(node.name)
        elif isinstance(node, ast.Assign) and isinstance(node.value, ast.Lambda):
            others.update(getattr(target, "id", "") for target in node.targets)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            names = [
                each for each in node.names if getattr(node, "module", each.name) != "solution"
            ]
            others.update((each.asname or each.name).partition(".")[0] for each in names)

    def is_the_programs(call: ast.Call) -> bool:
        root = call.func
        while isinstance(root, ast.Attribute | ast.Call):  # as in `Solution().add(1)`
            root = root.func if isinstance(root, ast.Call) else root.value
        return isinstance(root, ast.Name) and root.id not in others

    calls = [n for each in assertions for n in ast.walk(each) if isinstance(n, ast.Call)]
    receivers = {call.func.value for call in calls if isinstance(call.func, ast.Attribute)}
    return {call for call in calls if is_the_programs(call) and call not in receivers}


def _forget_once_passed(assertion: Any) -> None:
    """Make an assertion drop its kept values once it passes, so that they hold no memory."""

    def placed(node: ast.expr) -> ast.expr:
        return ast.copy_location(node, assertion)

    forget = placed(ast.Call(placed(ast.Name(_FORGET, ast.Load())), [], []))
    if isinstance(assertion, ast.Assert):
        then_true = placed(ast.UnaryOp(ast.Not(), forget))
        assertion.test = placed(ast.BoolOp(ast.And(), [assertion.test, then_true]))
    else:
        assertion.value = placed(ast.Tuple([assertion.value, forget], ast.Load()))


def _check_values(nodes: list[ast.AST], kept: set[ast.AST]) -> None:
    """Pass what each call returns, and each side of a comparison, through `honest`."""
    has_wildcard = any(
        getattr(n, "id", None) == "ANY" or getattr(n, "attr", None) == "ANY" for n in nodes
    )
    for node in nodes:
        is_compared = isinstance(node, ast.Compare) and any(
            isinstance(op, ast.Eq | ast.NotEq) for op in node.ops
        )
        for field, value in ast.iter_fields(node):
            children = value if isinstance(value, list) else [value]
            for place, child in enumerate(children):
                is_side = is_compared and not has_wildcard and isinstance(child, ast.expr)
                if isinstance(child, ast.Call) or (is_side and not isinstance(child, ast.Constant)):
                    children[place] = _checked(child, child in kept)
            setattr(node, field, children if isinstance(value, list) else children[0])


def _checked(value: ast.expr, is_kept: bool) -> ast.expr:
    name = ast.copy_location(ast.Name(_NOTE if is_kept else _CHECK, ast.Load()), value)
    span: Any = _span_of(value)
    arguments = [value, ast.copy_location(ast.Constant(span), value)] if is_kept else [value]
    return ast.copy_location(ast.Call(name, arguments, []), value)


def honest(value: object) -> object:
    if type(value) not in _ATOMS and any(map(_equals_everything, _with_own_operators(value))):
        raise AssertionError("it gave an object that equals everything")
    return value


def _with_own_operators(value: object) -> Iterator[object]:
    """Yield `value` and each object inside it, if it is compared by the program's own code."""
    seen: dict[int, object] = {}
    level: list[Any] = [value]
    while not _ATOMS.issuperset(map(type, level)):
        inner = []
        for each in level:
            kind: type = type(each)
            if kind in _ATOMS or id(each) in seen:
                continue
            seen[id(each)] = each
            is_own, has_parts, is_array = _traits(kind)
            if is_own:
                yield each
            if is_array and each.dtype == object:
                inner += list(each.flat)
            elif has_parts:
                inner += gc.get_referents(each)
        level = inner


@cache
def _traits(kind: type) -> tuple[bool, bool, bool]:
    """Return three facts about a type.

    They are whether it has operators that neither C nor the tests define, whether `==` may look
    at its parts, and whether it is a NumPy array.
    """
    if kind.__module__ == f"{__package__}.small_pytest" or kind.__name__ == "_Call":
        return False, False, False  # a test's `approx(...)` or `mock.call(ANY)`
    found = [
        next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), None)
        for name in _OPERATORS
    ]
    written = [getattr(each, "__code__", None) for each in found if not isinstance(each, _NATIVE)]
    is_own = any(code is None or code.co_filename != TESTS_FILE for code in written)
    is_array = any(
        base.__module__ == "numpy" and base.__name__ == "ndarray" for base in kind.__mro__
    )
    return is_own, found[0] is not vars(object)["__eq__"], is_array


def _equals_everything(value: Any) -> bool:
    """Whether the value equals, or is close to, two values that differ. No honest value does."""

    def holds(test: Callable[[Any, Any], Any], *others: object) -> bool:
        with contextlib.suppress(Exception):
            return all(test(value, other) for other in others)
        return False

    equal = (operator.eq, lambda one, other: not one != other)  # noqa: SIM202
    close = (lambda one, other: abs(one - other) < 1, lambda one, other: abs(other - one) < 1)
    return (
        any(holds(test, *pair) for test in equal for pair in _UNEQUAL)
        or any(holds(test, _FAR, -_FAR) for test in close)
        or (holds(operator.lt, -_FAR) and holds(operator.gt, _FAR))
        or (hasattr(type(value), "__contains__") and holds(operator.contains, object()))
    )
