"""Measures how deep a statement's expressions are, without parsing it: a deep one crashes Cedar, and the process."""

from pinfold.rules.cedar.tokens import Statement

# Cedar's operators, from the one that binds loosest.
_LIST, _IF, _OR, _AND, _RELATION, _SUM, _PRODUCT, _UNARY, _ACCESS = range(9)
_LEVELS = {
    **dict.fromkeys([",", ":", "@"], _LIST),
    **dict.fromkeys(["if", "then", "else"], _IF),
    "||": _OR,
    "&&": _AND,
    **dict.fromkeys(["==", "!=", "<", "<=", ">", ">=", "=", "in", "is", "has", "like"], _RELATION),
    **dict.fromkeys(["+", "-"], _SUM),
    **dict.fromkeys(["*", "/", "%"], _PRODUCT),
    "!": _UNARY,
    ".": _ACCESS,
}
_SEPARATORS = frozenset([",", ":", "@", "then", "else"])
_OPENING = frozenset("([{")
_CLOSING = frozenset(")]}")


class _Group:
    """What stands between two brackets. A chain of operators is as deep as its length plus its deepest operand."""

    def __init__(self) -> None:
        self.chain = [0] * (_ACCESS + 1)
        self.operand = [0] * (_ACCESS + 1)
        self.before_has: int | None = None

    def add(self, level: int, *, links: int = 1, operand: int = 0) -> int:
        """Ends the chains that bind tighter than `level`, extends that level's chain, and returns its depth."""
        for tighter in range(_ACCESS, level, -1):
            self.operand[tighter - 1] = max(self.operand[tighter - 1], self.chain[tighter] + self.operand[tighter])
            self.chain[tighter] = self.operand[tighter] = 0
        self.chain[level] += links
        self.operand[level] = max(self.operand[level], operand)
        return self.chain[level] + self.operand[level]

    def add_operator(self, word: str, level: int) -> int:
        # Cedar copies the left side of `x has a.b` and `x is T in y`. Counting each copy keeps nested ones from
        # multiplying into hours of work.
        if word == "." and self.before_has is not None:
            return self.add(_RELATION, operand=self.operand[_RELATION] + self.before_has)
        depth = self.add(level, links=0 if word in _SEPARATORS else 1)
        self.before_has = self.operand[_RELATION] if word == "has" else None
        if level == _RELATION and self.chain[_RELATION] > 1:
            return self.add(_RELATION, links=0, operand=2 * self.operand[_RELATION])
        return depth


def line_past_depth(statement: Statement, limit: int) -> int | None:
    """The line where the statement gets deeper than `limit`, if it does. Each `when` or `unless` adds a level."""
    groups = [_Group()]
    after_operand = False
    for word, line in statement.tokens:
        depth = 0
        if word in _OPENING:
            groups.append(_Group())
            depth = len(groups) - 1
        elif word in _CLOSING and len(groups) > 1:
            inner = groups.pop().add(_LIST, links=0)
            is_scope_or_annotation = len(groups) == 1 and word == ")"
            depth = groups[-1].add(_ACCESS, links=0 if is_scope_or_annotation else 1, operand=inner)
        elif word in _LEVELS:
            depth = groups[-1].add_operator(word, _UNARY if word == "-" and not after_operand else _LEVELS[word])
        if depth > limit:
            return line
        after_operand = word not in _LEVELS and word not in _OPENING
    return None


def count_operators(statement: Statement) -> int:
    """Operators and pairs of brackets. The items of a plain list are free."""
    return sum(word in _OPENING or (word in _LEVELS and word not in _SEPARATORS) for word, _ in statement.tokens)
