"""One block of a reply, completed with the statements that it needs from the reply's other blocks.

A statement that nothing needs is never taken, so an aside or a demonstration cannot fail a program.
"""

import ast
import builtins
import re
import symtable
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from .text import compiling_start, parsed

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_IMPORTS = (ast.Import, ast.ImportFrom)
_DEFINITIONS = (*_FUNCTIONS, ast.ClassDef, *_IMPORTS)
_SETS_UP = re.compile(r"from __future__ |(?:\w+\.)?(?:setrecursionlimit|stack_size)\(|getcontext\(")
_ASSIGNMENT = re.compile(r"^ *(?:for (.+?) in |([\w, ()]+?) ([-+*/%|&^]*)= (.*))", re.M)
_STAR = "*"


@dataclass(frozen=True, eq=False)
class Statement:
    """A top-level statement, with the global names that it binds and uses."""

    node: ast.stmt
    text: str
    binds: frozenset[str]
    uses: frozenset[str]
    updates: frozenset[str]
    """The names that it binds anew from their old value, as `n += 1` and `xs = sorted(xs)` do."""

    @property
    def is_definition(self) -> bool:
        return isinstance(self.node, _DEFINITIONS)


Block = list[Statement]


def statements_of(code: str) -> Block:
    """Return the statements before any prose, and none if `code` is not Python."""
    tree = parsed(code) or parsed(compiling_start(code) or "")
    try:
        return [_statement(one) for node in (tree.body if tree else ()) for one in _singly(node)]
    except (SyntaxError, ValueError, RecursionError):
        return []


def _singly(node: ast.stmt) -> Iterator[ast.stmt]:
    """Split `import a, b` into two statements, since a program may need only one."""
    if isinstance(node, ast.Import):
        yield from (ast.copy_location(ast.Import([name]), node) for name in node.names)
    elif isinstance(node, ast.ImportFrom):
        for name in node.names:
            yield ast.copy_location(ast.ImportFrom(node.module, [name], node.level), node)
    else:
        yield node


def _statement(node: ast.stmt) -> Statement:
    text = ast.unparse(node)
    tables = [top := symtable.symtable(text, "<sample>", "exec")]
    for table in tables:
        tables += table.get_children()
    outer, inner = top.get_symbols(), (s for table in tables[1:] for s in table.get_symbols())
    binds = {symbol.get_name() for symbol in outer if symbol.is_assigned() or symbol.is_imported()}
    uses = {symbol.get_name() for symbol in outer if symbol.is_referenced()}
    uses |= {symbol.get_name() for symbol in inner if symbol.is_global()}
    updates = set() if isinstance(node, _DEFINITIONS) else binds & _updated(text)
    if isinstance(node, ast.ImportFrom) and node.names[0].name == _STAR:
        is_known = (node.module or "").partition(".")[0] in sys.stdlib_module_names
        binds = {_STAR} if is_known else set()
    return Statement(node, text, frozenset(binds), frozenset(uses | updates), frozenset(updates))


def _updated(text: str) -> set[str]:
    first: dict[str, bool] = {}
    for loop, target, operator, value in _ASSIGNMENT.findall(text):
        for name in re.findall(r"\w+", loop or target):
            first.setdefault(name, bool(operator or re.search(rf"(?<![\w.']){name}\b", value)))
    return {name for name, is_update in first.items() if is_update}


def reached_from(start: Iterable[Statement], block: Block) -> Block:
    """Return `start`, and the definitions in `block` that it leads to."""
    reached = list(start)
    waiting = [each for each in block if each.is_definition and each not in reached]
    for statement in reached:
        reached += [each for each in waiting if each.binds & statement.uses]
        waiting = [each for each in waiting if not each.binds & statement.uses]
    return reached


def completed(code: str, blocks: Sequence[Block], place: int, wanted: Iterable[str] = ()) -> str:
    """Add to `code`, which is `blocks[place]`, what it needs and the names in `wanted`."""
    if not (own := blocks[place]):
        return code
    corrections = _corrections(own, blocks[place + 1 :])
    taken = _needed([*own, *corrections.values()], blocks, place, wanted)
    earlier = [each for block in blocks[:place] for each in block if each in taken]
    later = [each for block in blocks[place + 1 :] for each in block if each in taken]
    if not (earlier or later or corrections):
        return code
    if code[:1].isspace():  # a body, whose question must come first
        return "\n\n".join([code, *(each.text for each in (*earlier, *later))])
    own = [corrections.get(each, each) for each in own]
    imports = [each for each in own if isinstance(each.node, _IMPORTS)]
    own = [each for each in own if each not in imports]
    first_use = next((n for n, each in enumerate(own) if _runs_on(each, later, own)), len(own))
    ordered = [*imports, *earlier, *own[:first_use], *later, *own[first_use:]]
    ordered.sort(key=lambda each: not each.text.startswith("from __future__ "))
    return "\n".join(each.text for each in ordered)


def _needed(
    own: Block, blocks: Sequence[Block], place: int, wanted: Iterable[str]
) -> set[Statement]:
    """Return the other blocks' statements that define `wanted` and the names that `own` uses."""
    bound: set[str] = set()
    rebound: set[str] = set()
    for statement in own:
        rebound |= statement.updates - bound
        bound |= statement.binds
    bound -= rebound
    taken = {each for block in blocks[:place] for each in block if _SETS_UP.match(each.text)}
    names = [*wanted, *sorted(name for each in (*own, *taken) for name in each.uses)]
    for name in names:
        if name not in bound:
            bound.add(name)
            found = _providers(name, blocks[: place + 1] if name in rebound else blocks, place)
            names += sorted(name for each in found for name in each.uses)
            names += [] if found or hasattr(builtins, name) else [_STAR]
            taken.update(found)
    return taken


def _providers(name: str, blocks: Sequence[Block], place: int) -> Block:
    """Find what defines and fills `name`, in the last block that is not an aside."""
    is_builtin = hasattr(builtins, name)
    binding = {
        number: found
        for number, block in enumerate(blocks)
        if number != place and name not in ("input", "print", "open")
        if (found := [s for s in block if name in s.binds and (s.is_definition or not is_builtin)])
    }
    if name == _STAR or not binding:
        return [statement for found in binding.values() for statement in found]

    def is_aside(number: int) -> bool:
        """Whether a later block only puts the name, or the program, to a use of its own."""
        names = {name}.union(*(each.binds for each in blocks[place] if each.is_definition))
        users = (each for each in blocks[number] if each not in binding[number])
        return number > place and any(each.uses & names for each in users)

    best = max(binding, key=lambda number: (not is_aside(number), number))
    if all(isinstance(each.node, (*_FUNCTIONS, *_IMPORTS)) for each in binding[best]):
        return binding[best]
    first = max(
        (n for n in binding if n <= best and name not in binding[n][0].updates), default=best
    )
    following = [each for block in blocks[first : max(place, best + 1)] for each in block]
    return [each for each in following if name in each.binds or _fills(each, name, following)]


def _fills(statement: Statement, name: str, block: Block) -> bool:
    """Whether a statement may change `name`, as `name[0] = 1`, `name.append(1)` or `fill()` do."""
    if statement.is_definition or re.match(r"if __name__|assert |print\(", statement.text):
        return False
    changes = re.compile(rf"\b{name}(?:\[.*]|\.\w+)+ \S?\S?= |^ *(?:global .*\b{name}\b)", re.M)
    calls = re.compile(rf"^ *(?!print\(|assert )(?:{name}\b\S*\(|[\w.]+\({name}[,)])", re.M)
    reached = reached_from([statement], block)
    is_class = any(isinstance(s.node, ast.ClassDef) and name in s.binds for s in block)
    if isinstance(statement.node, ast.Assign):
        reached = [statement]
    return any(changes.search(s.text) or (not is_class and calls.search(s.text)) for s in reached)


def _runs_on(statement: Statement, later: Block, own: Block) -> bool:
    """Whether running `statement` needs one of `later` to have run."""
    node, names = statement.node, {name for each in later for name in each.binds}
    if isinstance(node, _FUNCTIONS):
        header = [*node.decorator_list, node.args, *filter(None, [node.returns])]
        used = {n.id for part in header for n in ast.walk(part) if isinstance(n, ast.Name)}
        return bool(used & names)
    reached = reached_from([statement], own)
    return _STAR in names or any(each.uses & names for each in reached)


def _corrections(own: Block, later: Sequence[Block]) -> dict[Statement, Statement]:
    """Map each function of `own` to its full rewrite, in a later block that adds nothing else."""
    functions = {each.text.partition("\n")[0]: each for each in own if _is_full_function(each)}
    found: dict[Statement, Statement] = {}
    for block in later:
        given = [each for each in block if not isinstance(each.node, _IMPORTS)]
        old = [functions.get(each.text.partition("\n")[0]) for each in given]
        if all(old) and all(map(_is_full_function, given)):
            pairs = zip(old, given, strict=True)
            # One that no longer reads the input is a stand-in for a demonstration.
            found |= {one: new for one, new in pairs if one and _reads(one) == _reads(new)}
    return found


def _reads(statement: Statement) -> bool:
    return bool(re.search(r"\b(?:input|stdin|open)\b", statement.text))


def _is_full_function(statement: Statement) -> bool:
    """Whether a function is whole. An excerpt stops short, or has `...` or `pass` for a part."""
    if not isinstance(node := statement.node, ast.FunctionDef) or node.decorator_list:
        return False
    last = ast.unparse(node.body[-1])
    is_cut = re.search(r"^ *(?:\.\.\.|pass)$", statement.text, re.M)
    return last.startswith(("return ", "print(")) and not is_cut
