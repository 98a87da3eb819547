import os
import subprocess
import sys

import numpy as np
import pytest

from retrieval.errors import DataError
from retrieval.model.catalogue import Catalogue, Ids, Texts
from retrieval.text import SentenceEncoder
from training.recipe import TEXT_MODEL


def encode(encoder, *titles):
    return encoder.encode(Catalogue(Ids.of(map(str, range(len(titles)))), Texts.of(titles)))


@pytest.fixture(scope="module")
def encoder():
    return SentenceEncoder.named(TEXT_MODEL)


def test_titles_of_one_meaning_lie_together(encoder):
    cat, kitten, tax = encode(encoder, "A cat sleeps", "The kitten takes a nap", "Parliament raises taxes")
    assert cat @ kitten > 0.5 > 0.2 > cat @ tax
    assert cat @ cat == pytest.approx(1)


def test_a_vector_does_not_depend_on_the_titles_beside_it(encoder):
    together = encode(encoder, "very long " * 5000, "A cat sleeps", None, '"東京 [SEP] \0')
    assert np.isfinite(together).all()
    np.testing.assert_allclose(together[1], encode(encoder, "A cat sleeps")[0], atol=1e-5)


def test_a_local_folder_serves_as_well_and_its_pooling_is_followed(encoder, tmp_path):
    encoder.copy_to(tmp_path / "text")
    local = SentenceEncoder.named(str(tmp_path / "text"))
    mean = encode(encoder, "A cat sleeps")
    assert np.array_equal(encode(local, "A cat sleeps"), mean)
    (tmp_path / "text/1_Pooling").mkdir()
    (tmp_path / "text/1_Pooling/config.json").write_text('{"pooling_mode_cls_token": true}')
    first = encode(SentenceEncoder.named(str(local.folder)), "A cat sleeps")
    assert not np.allclose(first, mean, atol=0.01)
    (tmp_path / "text/1_Pooling/config.json").write_text('{"pooling_mode": "cls"}')
    assert np.array_equal(encode(SentenceEncoder.named(str(local.folder)), "A cat sleeps"), first)
    (tmp_path / "text/pooling.txt").unlink()  # As release 0.1 left a copy, whose items it had pooled by the mean.
    assert SentenceEncoder.copied(local.folder).pooling == "mean"
    (tmp_path / "text/1_Pooling/config.json").write_text('{"pooling_mode": ["cls", "mean"]}')
    with pytest.raises(DataError, match="cls and mean"):
        SentenceEncoder.named(str(local.folder))


def test_a_folder_without_a_model(tmp_path):
    with pytest.raises(DataError, match=r"a folder with tokenizer\.json"):
        SentenceEncoder.named(str(tmp_path))


def test_a_model_that_cannot_be_fetched_says_how_to_give_a_local_one(files, tmp_path):
    command = ["-m", "training.cli", "fit", files / "log.csv", "--items", files / "items.csv", "--model=hierec"]
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, *command, "--out", tmp_path / "run"], env=offline, capture_output=True, text=True
    )
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    assert "Cannot fetch" in line
    assert "--text-model a folder" in line
