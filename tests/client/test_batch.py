import csv
import gzip
import subprocess

import duckdb
import numpy as np
import pytest

from client.batch.writing import write_parts
from retrieval import Recommender
from retrieval.answer import table_of
from tests.commands import program, run


@pytest.mark.parametrize("name", ["recs.parquet", "recs.csv.gz"])
def test_every_column_is_the_answers(made, tmp_path, name):
    bundle = made("shop").bundle
    run("retrieval-client", "batch", "--bundle", bundle, "-k", 20, "--titles", "--workers", 3, "--out", tmp_path / name)
    rows = duckdb.sql(f"FROM '{tmp_path / name}' WHERE user::INT < 20").fetchall()
    recommender = Recommender.load(bundle)
    expected = [(user, own) for user in sorted(map(str, range(20))) for own in recommender.recommend(user, k=20).items]
    assert [(str(row[0]), *row[1:3], *row[4:]) for row in rows] == [
        (user, own.item, own.rank, own.interest, own.title) for user, own in expected
    ]
    assert [row[3] for row in rows] == pytest.approx([own.score for _, own in expected], abs=1e-4)


FORMULAS = ["=1+1", " @SUM(A1)", "+1", "-x", "-1+1", "-1-1", "-1e", "-1\n+1", "\tx", "\rx", "\t=1", "\n=1", "\xa0=1"]
FORMULAS += ["\x0b=1", "\uff1d1+1"]
HARMLESS = ["-7", "-2.5", "-.5", "-1e-05", "007", "1e3", "a,b", 'a = "b",\nc', "NULL", "a-1", "'quoted", " x"]


def read_csv(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def write_everywhere(texts, out):
    """A row for each text, which has it as its user, its item, its title and its attribute `=name`."""
    columns = {"item": texts, "score": np.full(len(texts), -1e-05), "interest": np.zeros(len(texts))}
    columns |= {"title": texts, "=name": texts}
    write_parts([table_of(texts, [1] * len(texts), columns)], out, ["title", "=name"])


@pytest.mark.parametrize("name", ["recs.csv", "recs.csv.gz"])
def test_no_cell_of_a_csv_file_is_a_formula_and_all_others_stay_exact(tmp_path, name):
    write_everywhere(FORMULAS + HARMLESS, tmp_path / name)
    header, *rows = read_csv(tmp_path / name)
    assert header == ["user", "item", "rank", "score", "interest", "title", "'=name"]
    cells = [f"'{text}" for text in FORMULAS] + HARMLESS
    assert rows == [[cell, cell, "1", "-1e-05", "0", cell, cell] for cell in cells]


def test_parquet_holds_every_text_as_it_is(tmp_path):
    write_everywhere(FORMULAS + HARMLESS, tmp_path / "recs.parquet")
    table = duckdb.read_parquet(str(tmp_path / "recs.parquet"))
    assert table.columns[-1] == "=name"
    assert [(*row[:2], *row[5:]) for row in table.fetchall()] == [(text,) * 4 for text in FORMULAS + HARMLESS]


def test_a_missing_text_stays_an_empty_cell(tmp_path):
    columns = {"item": ["a"], "score": [1], "interest": [0], "title": [None]}
    write_parts([table_of(["no items", "ada"], [0, 1], columns)], tmp_path / "recs.csv", ["title"])
    assert read_csv(tmp_path / "recs.csv")[1:] == [["ada", "a", "1", "1.0", "0", ""]]


def test_two_workers_on_ray_write_what_this_machine_writes(bundle, tmp_path):
    flags = ["batch", "--bundle", bundle, "--titles", "--store", tmp_path / "store", "--out"]
    run("retrieval-client", "record", "--user", "=1+1", "--item", "jazz-1", "--store", tmp_path / "store")
    run("retrieval-client", *flags, tmp_path / "local.csv")
    subprocess.run(
        [program("retrieval-client"), *flags, tmp_path / "ray.csv", "--ray=local", "--workers=2"], check=True
    )
    assert (tmp_path / "ray.csv").read_bytes() == (tmp_path / "local.csv").read_bytes()
    assert (tmp_path / "ray.csv").read_text().count("\n") == 1 + 301 * 50
    assert read_csv(tmp_path / "ray.csv")[-1][0] == "'=1+1"
