"""The sentences that stand under a class's fields, which the OpenAPI document and the report show to users."""

import ast
import inspect
from functools import cache
from itertools import pairwise

from msgspec import Struct


def field_docs(kind: type[Struct]) -> dict[str, str]:
    """The docstring of each field of this `kind` that has one, inherited fields included. Each is on one line."""
    docs: dict[str, str] = {}
    for base in reversed(kind.__mro__):
        if issubclass(base, Struct) and base is not Struct:
            docs |= _own_docs(base)
    return docs


@cache
def _own_docs(kind: type) -> dict[str, str]:
    (definition,) = ast.parse(inspect.getsource(kind)).body
    assert isinstance(definition, ast.ClassDef)
    docs = {}
    for statement, follower in pairwise(definition.body):
        match statement, follower:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                docs[name] = " ".join(text.split())
    return docs
