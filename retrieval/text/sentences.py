"""Titles as vectors, from a pretrained sentence model on `tokenizers` and ONNX Runtime.

Such a model gives a vector, or *state*, for each token of a title. Its *pooling* is how those become one vector.
"""

import filecmp
import json
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np

from retrieval.errors import DataError
from retrieval.model.catalogue import Catalogue
from retrieval.model.networks import open_session
from retrieval.support.progress import Advance, unwatched

_TOKENIZER = "tokenizer.json"
_GRAPHS = ("onnx/model.onnx", "model.onnx")
# A large graph keeps its weights in a file beside it.
_WEIGHTS = ("onnx/model.onnx_data", "onnx/model.onnx.data", "model.onnx_data", "model.onnx.data")
_POOLING_CONFIG = "1_Pooling/config.json"
_FILES = (_TOKENIZER, _POOLING_CONFIG, *_GRAPHS, *_WEIGHTS)
# In a copy of the model, this file names the pooling that the fit used.
_POOLING_NOTE = "pooling.txt"
# How errors describe a local model.
_LOCAL = f"a folder with {_TOKENIZER} and {' or '.join(_GRAPHS)}"
_MOST_TOKENS = 128
# A title is cut to this length, which is far more than those tokens cover. The tokenizer would read all of a book.
_MOST_CHARACTERS = 4000
_AT_ONCE = 64
# Each pooling turns the states `[titles, tokens, width]` and their mask into one vector for each title. Vectors are
# scaled to length 1 afterwards, so a sum stands for a mean.
_POOLINGS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "cls": lambda states, mask: states[:, 0],
    "mean": lambda states, mask: (states * mask).sum(axis=1),
    "max": lambda states, mask: np.where(mask > 0, states, -np.inf).max(axis=1),
    "weightedmean": lambda states, mask: (states * mask * mask.cumsum(axis=1)).sum(axis=1),
    "lasttoken": lambda states, mask: states[np.arange(len(states)), mask.sum(axis=(1, 2)).astype(int) - 1],
}


@dataclass(frozen=True)
class SentenceEncoder:
    """A model's folder, laid out as sentence-transformers and Transformers.js publish theirs."""

    kind: ClassVar[Literal["sentences"]] = "sentences"
    folder: Path
    pooling: str

    @classmethod
    def named(cls, name: str) -> Self:
        """Open the model with this `name`, which is a local folder, or else a model on the Hugging Face Hub."""
        local = Path(name).expanduser()
        folder = local if local.is_dir() else _download(name)
        encoder = cls(folder, _pooling(folder / _POOLING_CONFIG))
        if not (encoder.folder / _TOKENIZER).is_file() or not encoder._graphs():
            raise DataError(f"The text model {name} has no ONNX graph, or no tokenizer. Give --text-model {_LOCAL}.")
        return encoder

    @classmethod
    def copied(cls, folder: Path) -> Self:
        """Open the model that `copy_to` wrote to `folder`."""
        if (folder / _POOLING_NOTE).is_file():
            return cls(folder, (folder / _POOLING_NOTE).read_text())
        # Release 0.1 did not note its pooling, and knew only this flag.
        return cls(folder, "cls" if _config(folder / _POOLING_CONFIG).get("pooling_mode_cls_token") else "mean")

    def encode(self, catalogue: Catalogue, advance: Advance = unwatched) -> np.ndarray:
        """Return unit vectors `[items, width]` for the `catalogue`'s titles. Items with one title get one vector."""
        titles = [(title or "")[:_MOST_CHARACTERS] for title in catalogue.titles.take()]
        # Titles are sorted by length, since each batch is padded to its longest.
        distinct = sorted(dict.fromkeys(titles), key=len)
        tokenizer, session = self._opened
        parts = []
        for start in range(0, len(distinct), _AT_ONCE):
            batch = distinct[start : start + _AT_ONCE]
            parts.append(_pooled(session, tokenizer.encode_batch(batch), self.pooling))
            advance(start + len(batch), len(distinct))
        vectors = np.concatenate(parts)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
        places = {title: place for place, title in enumerate(distinct)}
        return vectors[[places[title] for title in titles]]

    def is_like(self, other: object) -> bool:
        """Whether the `other` encoder has the same files, and so gives the same vectors."""
        if not isinstance(other, SentenceEncoder):
            return False
        names = [name for name in _FILES if (self.folder / name).is_file()]
        matching, _, _ = filecmp.cmpfiles(self.folder, other.folder, names, shallow=False)
        return matching == names

    def copy_to(self, folder: Path) -> None:
        """Copy the model, so that new items meet the very weights that the old ones did."""
        for name in _FILES:
            if (self.folder / name).is_file():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(self.folder / name, folder / name)
        (folder / _POOLING_NOTE).write_text(self.pooling)

    def _graphs(self) -> list[Path]:
        return [self.folder / name for name in _GRAPHS if (self.folder / name).is_file()]

    @cached_property
    def _opened(self) -> tuple[Any, Any]:
        """The model's tokenizer and its ONNX Runtime session."""
        from tokenizers import Padding, Tokenizer, Truncation

        try:
            tokenizer = Tokenizer.from_file(str(self.folder / _TOKENIZER))
            session = open_session(self._graphs()[0], "auto", threads=0)
        except Exception as error:  # Neither library has a narrower type.
            raise DataError(f"Cannot load the text model in {self.folder}: {error!s:.200}. Copy it again.") from None
        if not {port.name for port in session.get_inputs()} <= {"input_ids", "attention_mask", "token_type_ids"}:
            raise DataError(f"The model in {self.folder} is no sentence encoder. Give another --text-model.")
        tokenizer.truncation = Truncation(_MOST_TOKENS)
        # Pad to each batch's longest title. Many models ask for a fixed length, which is ten times slower.
        tokenizer.padding = Padding(pad_id=tokenizer.padding.pad_id if tokenizer.padding else 0)
        return tokenizer.compile(), session


def _config(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes())) if file.is_file() else {}
    except (ValueError, TypeError):
        raise DataError(f"{file} is damaged. Copy the text model again.") from None


def _pooling(file: Path) -> str:
    """Return the pooling that a model's config `file` asks for.

    sentence-transformers names it under `pooling_mode`. Before release 6 it had a flag for each kind.
    """
    config = _config(file)
    flags = [name.removeprefix("pooling_mode_") for name, on in config.items() if name.startswith("pooling_") and on]
    modes = config.get("pooling_mode") or flags or "mean"
    modes = [modes] if isinstance(modes, str) else modes
    # A flag's name goes on after the pooling's, as in `cls_token` and `mean_tokens`.
    mode = modes[0].partition("_")[0]
    if len(modes) > 1 or mode not in _POOLINGS:
        raise DataError(f"{file} asks for the pooling {' and '.join(modes)}. Polyrec has {', '.join(_POOLINGS)}.")
    return mode


def _pooled(session: Any, encodings: list[Any], pooling: str) -> np.ndarray:
    """`[titles, width]`: run the model on the titles' `encodings`, and give one vector for each."""
    ids = np.array([encoding.ids for encoding in encodings], np.int64)
    mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)
    feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    names = [port.name for port in session.get_outputs()]
    output = "sentence_embedding" if "sentence_embedding" in names else names[0]
    (states,) = session.run([output], {port.name: feed[port.name] for port in session.get_inputs()})
    has_state_per_token = states.ndim == 3  # Otherwise the graph has pooled them itself.
    if has_state_per_token:
        states = _POOLINGS[pooling](states, mask[..., None].astype(np.float32))
    return states.astype(np.float32)


def _download(name: str) -> Path:
    from huggingface_hub import logging, snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    logging.set_verbosity_error()
    if not sys.stderr.isatty():
        disable_progress_bars()
    try:
        return Path(snapshot_download(name, allow_patterns=list(_FILES)))
    except Exception as error:  # What a failed connection raises depends on the hub's HTTP library.
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise DataError(
            f"Cannot fetch the text model {name} ({cause:.120}). Download it elsewhere, and give --text-model {_LOCAL}."
        ) from None
