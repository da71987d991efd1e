"""What a question's tests would check, found without running them."""

import ast
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from ...answers.extract.code.text import compiles, name_of, parsed
from ...formatting import clip
from ...sandbox.inside.harness import LONG_LINE, RUN_SUITES
from .suites import run_with, suites_of, unsupported_part

LAYOUTS = (
    "Give assert statements, test functions, a unittest class, a check(candidate) function, or a "
    "list of {input, output}."
)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_CHECKING_CALL = re.compile(r"assert|raises$|fail$|_?exit$")
_CATCHES_ASSERTIONS = re.compile(r"\b(?:AssertionError|Exception|BaseException)\b")
_ANY_CASE = re.compile(
    r"(?<!^in )\b(?:any|either|arbitrary|whatever|whichever)(?: letter)?[ -]"
    r"(?:cas(?:e|ing)|capitali[sz]ation|register)\b"
    r"|case[ -]?insensitiv|(?:not|n't) (?:be )?case[ -]?sensitive"
    r"|(?:regardless of|irrespective of|ignor\w+|care about|regard (?:to|for)) (?:\w+ ){0,2}"
    r"(?:case|capitali)"
    r"|(?:case|casing|capitali[sz]ation)\b[\w ]{0,25}"
    r"(?:(?:not|n't) (?:matter|important|checked)|ignored|irrelevant|unimportant|free)"
    r"|(?:upper|capital|lower|small)[\w -]{0,14}(?: or | and |/)"
    r"(?:in )?(?:upper|capital|lower|small)"
    r"|любом регистре|不区分大小写|任意大小写|大文字.{0,3}小文字.{0,6}(?:区別し|区別され|問[いわ])"
    r"|대소문자.{0,6}(?:구분하지|구별하지|상관|무관)"
)
_PERMITS = re.compile(
    r"accept|recogni[sz]|allowed|\bjudge|checker|(?:can|may) (?:be )?(?:print|output|writ)"
)
_ABOUT_INPUT = re.compile(
    r"compar|equal|same|input|given|consist|contain|palindrom|match|sort|count|convert|string"
)
_LINE_OF_DATA = re.compile(rf"^([ \t]*\w+ = )\[.{{{LONG_LINE},}}\]$", re.M)
_VERDICTS = ("yes", "no")


@lru_cache(maxsize=4)  # each scorer reads a question in turn
def whole_script(script: str, entry_point: str | None) -> str:
    """Return the tests, ready to run. Refuse them if any would not run, or none could fail."""
    if not compiles(outline := _outline(script)) or (tree := parsed(outline)) is None:
        raise ValueError(f"its tests are not Python ({clip(script, 60)!r}). Check data.tests.")
    name = name_of(entry_point or "")
    functions = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    checks = [node for node in functions if node.name == "check"]
    if name != "check" and any(node.name == name for node in functions):
        raise ValueError(
            f"its tests define {name} themselves, so every program would pass. Take it out of "
            "them, or set data.entry_point to the column that names the function to test."
        )
    if checks and "check" not in _names(_run_by(tree)):
        if checks[-1].args.args and not entry_point:
            raise ValueError("its tests need the function's name. Set data.entry_point.")
        candidate = f"__import__('solution').{entry_point}" if name == "check" else entry_point
        call = f"check({candidate if checks[-1].args.args else ''})"
        if len(checks) > 1:
            raise ValueError(
                "its tests define check twice, so only the last would run. Merge them."
            )
        script, tree.body = f"{script}\n{call}", [*tree.body, *ast.parse(call).body]
    run = _run_by(tree)
    if uncalled := [suite.name for suite in suites_of(tree) if _is_left_to_a_runner(suite, run)]:
        call = f"{RUN_SUITES}({', '.join(uncalled)})"
        script, tree.body = f"{script}\n{call}", [*tree.body, *ast.parse(call).body]
        run = _run_by(tree)
    if (uncalled or "pytest" in script) and (part := unsupported_part(tree)):
        raise ValueError(
            f"its tests use {part}, and the sandbox has only pytest's common parts, which "
            "docs/code.md lists. Write that test without it."
        )
    has_check = any(map(_is_check, run))
    if unrun := next(_unrun_tests(tree, run, name), None):
        effect = "skip a part" if has_check else "check nothing"
        raise ValueError(
            f"running its tests would {effect}, so a wrong program could pass: {unrun}. Call or "
            "assert it at the top level, or make it a test function whose arguments pytest has."
        )
    if not has_check:
        raise ValueError(f"running its tests would check nothing. {LAYOUTS}")
    return script


def _outline(script: str) -> str:
    """Empty the script's long lists. EvalPlus's hold megabytes, and take minutes to walk."""
    return _LINE_OF_DATA.sub(r"\1[]", script)


def _is_left_to_a_runner(suite: ast.AST, run: list[ast.AST]) -> bool:
    """Whether manyvote must run the suite, as the script does not, or may hide its failure."""
    may_hide = any(isinstance(node, ast.Try) and _swallows(node) for node in run)
    return isinstance(suite, ast.ClassDef) or suite not in run or may_hide


def _is_main_block(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and bool(re.match("__name__ ==", ast.unparse(node.test)))


def _executed(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Find what runs with `nodes`: no function's body, and no assert whose failure is swallowed."""
    stack = [(node, False) for node in nodes]
    while stack:
        node, is_swallowed = stack.pop()
        if isinstance(node, (*_FUNCTIONS, ast.Constant)) or _is_main_block(node):
            continue
        if not (is_swallowed and isinstance(node, ast.Assert)):
            yield node
        hidden = node.body if isinstance(node, ast.Try) and _swallows(node) else []
        stack += [(child, is_swallowed or child in hidden) for child in ast.iter_child_nodes(node)]


def _swallows(node: ast.Try) -> bool:
    catching = [
        h for h in node.handlers if not h.type or _CATCHES_ASSERTIONS.search(ast.unparse(h.type))
    ]
    return bool(catching) and not any(map(_is_check, ast.walk(catching[0])))


def _run_by(tree: ast.Module) -> list[ast.AST]:
    """Find all that the top level runs, itself or through functions and methods that it names."""
    run = list(_executed(tree.body))
    waiting = [node for node in ast.walk(tree) if isinstance(node, _FUNCTIONS)]
    by_runner = set[ast.AST]()
    if RUN_SUITES in _names(run):
        by_runner.update(each for suite in suites_of(tree) for each in run_with(suite, tree))
    while True:
        names = _names(run)
        finds_all = bool(names & {"globals", "locals", "vars", "dir", "getmembers"})
        called = [
            each
            for each in waiting
            if finds_all or each.name in names or each.name.startswith("__") or each in by_runner
        ]
        if not called:
            return run
        waiting = [function for function in waiting if function not in called]
        run += [*called, *_executed(node for function in called for node in function.body)]


def _names(nodes: Iterable[ast.AST]) -> set[str]:
    return {
        node.id if isinstance(node, ast.Name) else node.attr
        for node in nodes
        if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load)
    }


def _is_check(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return any(map(_CHECKING_CALL.match, _names([node.func])))
    return isinstance(node, ast.Assert | ast.Raise)


def _unrun_tests(tree: ast.Module, run: list[ast.AST], entry_point: str) -> Iterator[str]:
    is_run, tested = set(run), {entry_point, "candidate"}
    for node in ast.walk(tree):
        if isinstance(node, _FUNCTIONS) and node not in is_run:
            inside = list(ast.walk(node))
            is_test = not node.args.args or tested & _names(inside) or node.name.startswith("check")
            if node.name.lower().startswith("test") or (is_test and any(map(_is_check, inside))):
                yield f"nothing calls {node.name}"
        elif _is_main_block(node):
            asserts = [each for each in ast.walk(node) if isinstance(each, ast.Assert)]
            if asserts or "testmod" in _names(ast.walk(node)):
                yield "a check stands under `if __name__ == '__main__'`"
    for node in tree.body:
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Compare):
            yield f"nothing asserts {clip(ast.unparse(node), 60)}"


def called_from_outside(source: str) -> list[str]:
    """Return the functions that `source` calls and does not define, outermost first."""
    tree, outside = parsed(_outline(source)), names_from_outside(source)
    calls = (node.func for node in (ast.walk(tree) if tree else ()) if isinstance(node, ast.Call))
    return [call.id for call in calls if isinstance(call, ast.Name) and call.id in outside]


@lru_cache(maxsize=4)
def names_from_outside(source: str) -> tuple[str, ...]:
    """Return the names that `source` uses and does not define, or imports from `solution`."""
    if not (tree := parsed(_outline(source))):
        return ()
    used, bound = set(), set()
    for node in ast.walk(tree):
        match node:
            case ast.Name(name, ast.Load()):
                used.add(name)
            case ast.Name(name) | ast.FunctionDef(name) | ast.ClassDef(name) | ast.arg(name):
                bound.add(name)
            case ast.Import(names) | ast.ImportFrom(names=names):
                if getattr(node, "module", None) != "solution":
                    bound.update(each.asname or each.name.partition(".")[0] for each in names)
    return tuple(sorted(used - bound))


@lru_cache(maxsize=4)
def imported_by(script: str) -> list[str]:
    """Return the packages that the tests cannot run without."""
    tree = parsed(_outline(script)) if "import" in script else None
    run = _run_by(tree) if tree else []
    optional = {each for node in run if isinstance(node, ast.Try) for each in ast.walk(node)}
    modules: list[str] = []
    for node in set(run) - optional:
        if isinstance(node, ast.ImportFrom):
            modules.append(node.module or "")
        elif isinstance(node, ast.Import):
            modules += (alias.name for alias in node.names)
    return sorted({module.partition(".")[0] for module in modules if module})


def caseless_words(question: str) -> list[str]:
    """Return the words whose case an output may change, if the question allows any case."""
    sentences = [each.strip() for each in re.split(r"(?<=[.!?。])\s|\n\s*\n", question.lower())]
    for sentence in sentences:
        is_about_output = _PERMITS.search(sentence) or not _ABOUT_INPUT.search(sentence)
        found = _ANY_CASE.search(sentence)
        # "Upper or lower case" also describes inputs, and so needs a word of permission.
        is_vague = found and found[0].startswith(("upper", "capital ", "lower", "small"))
        if found and is_about_output and (not is_vague or _is_offered(sentence)):
            return sorted({*_VERDICTS, *re.findall(r"[a-z]{2,}", question.lower())})
    return list(_VERDICTS) if "yEs" in question else []


def _is_offered(sentence: str) -> bool:
    return bool(
        _PERMITS.search(sentence) or re.search(r"\b(?:any|either|fine|yes|answer)\b", sentence)
    )
