import json
import shutil

import pytest

from retrieval import Recommender
from retrieval.errors import ArtifactError
from retrieval.model.catalogue import Ids, Texts
from retrieval.model.formats import FolderFormat
from retrieval.support.files import writing

THING = FolderFormat("thing", 1, "make thing")


def write(target, text):
    with THING.writing(target) as folder:
        (folder / "a.txt").write_text(text)
        THING.seal(folder, {})


def test_an_earlier_output_is_replaced_and_nothing_is_left_beside_it(tmp_path):
    write(tmp_path / "out", "old")
    write(tmp_path / "out", "new")
    assert (tmp_path / "out/a.txt").read_text() == "new"
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_a_failed_write_leaves_the_earlier_output_whole(tmp_path):
    write(tmp_path / "out", "old")
    with pytest.raises(KeyboardInterrupt), THING.writing(tmp_path / "out") as folder:
        (folder / "a.txt").write_text("half")
        raise KeyboardInterrupt
    assert (tmp_path / "out/a.txt").read_text() == "old"


def test_a_failed_write_leaves_an_earlier_file_whole(tmp_path):
    (tmp_path / "recs.csv").write_text("old")
    with pytest.raises(KeyboardInterrupt), writing(tmp_path / "recs.csv") as draft, draft.open("w") as file:
        file.write("half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("ours", [True, False])
def test_someone_elses_file_is_never_replaced(tmp_path, ours):
    if ours:
        write(tmp_path, "old")
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(ArtifactError, match="another folder"):
        write(tmp_path, "new")
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_damage_to_any_file_of_a_bundle_is_named(bundle, tmp_path):
    copy = shutil.copytree(bundle, tmp_path / "bundle", ignore=shutil.ignore_patterns(".store"))
    for file in copy.iterdir():
        whole = file.read_bytes()
        file.write_bytes(whole[: len(whole) // 2])
        with pytest.raises(ArtifactError, match=f"damaged: {file.name}"):
            Recommender.load(copy)
        file.write_bytes(whole)
    assert Recommender.load(copy).recommend(user="1") == Recommender.load(bundle).recommend(user="1")


def test_a_newer_format_asks_for_an_upgrade(bundle, tmp_path):
    manifest = shutil.copytree(bundle, tmp_path / "bundle") / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 99}))
    with pytest.raises(ArtifactError, match=r"format 99.*Upgrade"):
        Recommender.load(manifest.parent)


def test_a_run_is_not_taken_for_a_bundle(made):
    with pytest.raises(ArtifactError, match="is a run, not a bundle"):
        Recommender.load(made("default").run)


def test_ids_match_whole():
    ids = Ids.of(["007", "7", "é"])
    assert ids.find(["7", "007", "0070", "00", "é", "", "7\0"]).tolist() == [1, 0, -1, -1, 2, -1, -1]


def test_texts_come_back_as_they_were():
    assert Texts.of(["東京", None, 'a "b"\n']).take() == ["東京", None, 'a "b"\n']
