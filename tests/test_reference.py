"""The manual's reference is made from the code, so everything public needs its sentence there."""

import inspect
import re
from pathlib import Path

import msgspec
import pytest

import polyrec
from retrieval.support.docstrings import field_docs

PUBLIC = {name: getattr(polyrec, name) for name in polyrec.__all__}


def functions():
    for name, value in PUBLIC.items():
        if inspect.isfunction(value):
            yield name, value
        else:
            for member, method in inspect.getmembers(value, inspect.isroutine):
                is_ours = inspect.isfunction(getattr(method, "__func__", method))
                if is_ours and not member.startswith("_"):
                    yield f"{name}.{member}", method


def test_the_page_has_every_public_name():
    page = (Path(__file__).parent.parent / "docs/reference/python.md").read_text()
    assert sorted(re.findall(r"^::: polyrec\.(\w+)", page, re.MULTILINE)) == sorted(PUBLIC)


@pytest.mark.parametrize(("name", "function"), dict(functions()).items(), ids=dict(functions()))
def test_every_argument_is_explained(name, function):
    text = inspect.getdoc(function)
    assert text
    if re.search(r"what (it does|they do) in `fit`", text):
        text += inspect.getdoc(polyrec.fit)
    arguments = inspect.signature(function).parameters.keys() - {"self"}
    assert [argument for argument in arguments if not re.search(rf"\b{argument}: |`{argument}`", text)] == []


@pytest.mark.parametrize("name", [name for name in PUBLIC if isinstance(PUBLIC[name], msgspec.StructMeta)])
def test_every_field_is_explained(name):
    assert set(PUBLIC[name].__struct_fields__) - field_docs(PUBLIC[name]).keys() == set()
