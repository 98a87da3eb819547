"""The public surface, a line for each thing. Add new lines to `surface.txt` from: python -m tests.releases.surface"""

import inspect
from importlib import import_module
from importlib.metadata import distribution
from typing import Literal, get_args, get_origin

import msgspec
from typer.main import get_command

from client.commands.bench import Bench
from client.commands.doctor import Finding
from client.service.access import READ_KEY, WRITE_KEY
from client.service.routes import ROUTES
from retrieval import Answer, HomePage, Receipt
from retrieval.query import LISTS_ONLY, Options, Query, RowsQuery
from retrieval.store.opening import VARIABLE
from retrieval.support import wire
from retrieval.tables.flags import RecordFlags
from training.data.source import Reading
from training.evaluation.figures import Evaluation
from training.nightly.outcome import Refresh, Rollback
from training.settings import Settings


def commands():
    """Each one's words, and Typer's account of it."""
    for script in distribution("polyrec").entry_points:
        root = get_command(import_module(script.module).app)
        yield script.name, root
        for name, own in getattr(root, "commands", {}).items():
            yield f"{script.name} {name}", own
            yield from ((f"{script.name} {name} {verb}", sub) for verb, sub in getattr(own, "commands", {}).items())


def choices(annotation):
    return get_args(annotation) if get_origin(annotation) is Literal else ()


def flags():
    for words, command in commands():
        yield words
        for flag in command.params:
            names = [*flag.opts, *flag.secondary_opts] if flag.param_type_name == "option" else [flag.name.upper()]
            yield from (f"{words} {name}" for name in names)
            yield from (f"{words} {names[0]} {choice}" for choice in choices(flag.type_descriptor.annotation))


def python_names():
    import polyrec

    for name in polyrec.__all__:
        yield f"polyrec.{name}"
        if inspect.isfunction(own := getattr(polyrec, name)):
            yield from (f"polyrec.{name}({keyword}=)" for keyword in inspect.signature(own).parameters)
    for package in map(import_module, ["retrieval", "client"]):
        for name in package.__all__:
            own, path = getattr(package, name), f"{package.__name__}.{name}"
            yield path
            members = {member: getattr(own, member) for member in vars(own) if not member.startswith("_")}
            yield from (f"{path}.{member}" for member in members)
            calls = {
                f"{path}.{member}": value
                for member, value in members.items()
                if inspect.isroutine(value) and callable(value)
            }
            if "__init__" in vars(own) and "load" not in members:
                calls[path] = own
            for call, function in calls.items():
                for place, parameter in enumerate(
                    p for p in inspect.signature(function).parameters.values() if p.name != "self"
                ):
                    if parameter.kind == parameter.VAR_KEYWORD:
                        known = (
                            Options.__annotations__ if parameter.name == "options" else RecordFlags.__dataclass_fields__
                        )
                        refused = LISTS_ONLY if call.endswith(".rows") else ()
                        yield from (f"{call}({option}=)" for option in known if option not in refused)
                    else:
                        yield f"{call}({f'{place}: ' * (parameter.kind != parameter.KEYWORD_ONLY)}{parameter.name}=)"


def fields(path, kind):
    if isinstance(kind, msgspec.inspect.StructType):
        for field in kind.fields:
            yield f"{path}.{field.encode_name}"
            yield from fields(f"{path}.{field.encode_name}", field.type)
    inner = [getattr(kind, name, None) for name in ("type", "item_type", "value_type")]
    for own in filter(None, [*inner, *getattr(kind, "types", ())]):
        yield from fields(path, own)


def routes():
    for path, route in ROUTES.items():
        yield f"POST {path} with the {route.right} key"
        for side, kind in {"body": route.takes, "reply": route.gives}.items():
            if kind is RowsQuery:
                yield from (f"POST {path} body.{name}" for name in ("rows", "per_row"))
            elif kind is not Query:
                yield from fields(f"POST {path} {side}", msgspec.inspect.type_info(kind))


def surface():
    outputs = {"query": Query, "answer": Answer, "inspect": Reading, "evaluate": Evaluation, "bench": Bench}
    outputs |= {"doctor.findings": Finding, "record": Receipt, "rows": HomePage}
    outputs |= {"refresh": Refresh, "rollback": Rollback}
    lines = {line for name, kind in outputs.items() for line in fields(f"json {name}", msgspec.inspect.type_info(kind))}
    settings = (line.split(".") for line in fields("", msgspec.inspect.type_info(Settings)))
    lines |= {f"--set {parts[2]}" for parts in settings if len(parts) == 3 and parts[1] in ("model", "schedule")}
    lines |= {
        f"triton {wire.ENSEMBLE} {wire.QUERY} {wire.ANSWER}",
        *(f"${name}" for name in (VARIABLE, READ_KEY, WRITE_KEY)),
    }
    return sorted({*lines, *flags(), *python_names(), *routes()})


if __name__ == "__main__":
    print(*surface(), sep="\n")
