"""A dataclass of a command's flags as the signature of a function, for type checkers and for `help`."""

import inspect
import re
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, ParamSpec, TypeVar, cast, get_args, get_origin

from retrieval import PolyrecError
from retrieval.tables import Frame
from retrieval.tables.flags import TABLE_KEYWORDS, from_keywords

_Keywords = ParamSpec("_Keywords")
_Flags = TypeVar("_Flags")
_Result = TypeVar("_Result")


def takes(flags: Callable[_Keywords, _Flags]) -> Callable[[Callable[[_Flags], _Result]], Callable[_Keywords, _Result]]:
    log, *others = (own.replace(annotation=_shown(own)) for own in inspect.signature(flags).parameters.values())
    parameters = [log, *(own.replace(kind=own.KEYWORD_ONLY) for own in others if own.name != "assignments")]

    def decorate(function: Callable[[_Flags], _Result]) -> Callable[_Keywords, _Result]:
        signature = inspect.signature(function).replace(parameters=parameters)

        @wraps(function)
        def call(*values: _Keywords.args, **keywords: _Keywords.kwargs) -> _Result:
            try:
                return function(from_keywords(cast(type[_Flags], flags), signature.bind(*values, **keywords).arguments))
            except PolyrecError as error:
                if flag := re.search(r"--([a-z-]+)", str(error)):
                    name = {"set": "settings", "from": "earlier"}.get(flag[1], flag[1].replace("-", "_"))
                    error.add_note(f"In Python, a flag is a keyword: {flag[0]} is {name}=…")
                raise

        call.__signature__ = signature  # type: ignore[attr-defined]
        return call

    return decorate


def _shown(keyword: inspect.Parameter) -> Any:
    """Its type, without what only the command line needs."""
    kind = get_args(keyword.annotation)[0] if get_origin(keyword.annotation) is Annotated else keyword.annotation
    return kind | Path | Frame if keyword.name in TABLE_KEYWORDS else kind
