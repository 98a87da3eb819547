"""What runs and bundles both hold. Each array is a file of its own, which is mapped into memory."""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path

import msgspec
import numpy as np

from retrieval.errors import ArtifactError
from retrieval.model.catalogue import (
    Catalogue,
    EventTypes,
    Guests,
    Histories,
    Ids,
    ItemColumns,
    Purchases,
    StoreRead,
    Taxonomy,
    Texts,
)
from retrieval.model.catalogue.people import People
from retrieval.model.plan import ScoringPlan
from retrieval.model.spec import FeatureKind
from retrieval.model.traits import Traits
from retrieval.signals import SIGNALS
from retrieval.signals.protocol import Signal
from retrieval.text import SentenceEncoder, TextEncoder, TraitEncoder, Vocabulary

_CATALOGUE = "catalogue.json"
_EVENT_TYPES = "event_types.json"
_TEXT = "text"
_TRAITS = "traits.json"
_STORE_READ = "store_read.json"
_PEOPLE = "people.json"


class _Outline(msgspec.Struct):
    """What `catalogue.json` holds: the attributes' names, whether there are topics, and the items file's columns."""

    attributes: list[str]
    taxonomy: bool
    columns: ItemColumns


def save_arrays(folder: Path, prefix: str, **arrays: np.ndarray) -> None:
    """Write each of the `arrays` into `folder`, as `PREFIX.NAME.npy`."""
    for name, array in arrays.items():
        np.save(folder / f"{prefix}.{name}.npy", array, allow_pickle=False)


def load_arrays(folder: Path, prefix: str, *names: str) -> list[np.ndarray]:
    """Map the arrays that `save_arrays` wrote under this `prefix` and these `names` into memory, read-only."""
    # Indexing a plain view is several times faster than indexing numpy's memmap subclass.
    return [np.asarray(np.load(folder / f"{prefix}.{name}.npy", mmap_mode="r")) for name in names]


def save_parts(
    folder: Path, catalogue: Catalogue, histories: Histories, traits: Traits | None, stored: Mapping[str, Signal]
) -> None:
    """Write what a run and a bundle both hold.

    Args:
        folder: The run's or the bundle's folder.
        catalogue: The items.
        histories: The users' events.
        traits: The items' traits, if they have any.
        stored: The signals that the fit has counted, by name.
    """
    _save_catalogue(folder, catalogue)
    _save_histories(folder, histories)
    for signal in stored.values():
        # `stored_as` is the prefix of a stored signal's files.
        assert signal.stored_as is not None
        arrays = {name: getattr(signal, name) for name in _arrays_of(type(signal))}
        save_arrays(folder, signal.stored_as, **arrays)
    if traits is not None:
        save_text_encoder(folder, traits.encoder)
        save_arrays(folder, "traits", codes=traits.codes, usual=traits.usual)


def _save_catalogue(folder: Path, catalogue: Catalogue) -> None:
    _save_ids(folder, "items", catalogue.ids)
    # Attributes are named by users, so their files go by number.
    attributes = {f"attribute{number}": texts for number, texts in enumerate(catalogue.attributes.values())}
    _save_texts(folder, titles=catalogue.titles, **attributes)
    taxonomy = catalogue.taxonomy
    if taxonomy is not None:
        save_arrays(folder, "items", subtopics=taxonomy.subtopics, topics=taxonomy.topics)
        _save_texts(folder, subtopics=taxonomy.subtopic_names, topics=taxonomy.topic_names)
    outline = _Outline(attributes=list(catalogue.attributes), taxonomy=taxonomy is not None, columns=catalogue.columns)
    (folder / _CATALOGUE).write_bytes(msgspec.json.encode(outline))


def _save_histories(folder: Path, histories: Histories) -> None:
    _save_ids(folder, "users", histories.users)
    (folder / _EVENT_TYPES).write_bytes(msgspec.json.encode(histories.event_types))
    save_arrays(
        folder, "events", offsets=histories.offsets, items=histories.items, times=histories.times, types=histories.types
    )
    if histories.purchases is not None:
        save_arrays(folder, "purchases", **histories.purchases._asdict())
    if histories.store_read is not None:
        (folder / _STORE_READ).write_bytes(msgspec.json.encode(histories.store_read))
    people = histories.people
    if people is not None:
        (folder / _PEOPLE).write_bytes(msgspec.json.encode(people.values))
        _save_ids(folder, "people", people.ids)
        save_arrays(folder, "people", codes=people.codes)
    if histories.guests is not None:
        guest_ids, guest_rows = histories.guests
        _save_ids(folder, "guests", guest_ids)
        save_arrays(folder, "guests", rows=guest_rows)


def _save_ids(folder: Path, prefix: str, ids: Ids) -> None:
    save_arrays(folder, prefix, ids=ids.values, order=ids.order)


def load_ids(folder: Path, prefix: str) -> Ids:
    """Read the ids of a run's or a bundle's `items`, `users`, `people` or `guests`, as the `prefix` says."""
    values, order = load_arrays(folder, prefix, "ids", "order")
    return Ids(values, order)


def load_catalogue(folder: Path) -> Catalogue:
    """Read the items of the run or the bundle in `folder`."""
    outline = msgspec.json.decode((folder / _CATALOGUE).read_bytes(), type=_Outline)
    attributes = {name: _load_texts(folder, f"attribute{number}") for number, name in enumerate(outline.attributes)}
    taxonomy = None
    if outline.taxonomy:
        subtopics, topics = load_arrays(folder, "items", "subtopics", "topics")
        taxonomy = Taxonomy(subtopics, topics, _load_texts(folder, "subtopics"), _load_texts(folder, "topics"))
    return Catalogue(load_ids(folder, "items"), _load_texts(folder, "titles"), attributes, taxonomy, outline.columns)


def load_event_types(folder: Path) -> EventTypes | None:
    """Read the event types of the run or the bundle in `folder`. None if it was fitted without any."""
    return msgspec.json.decode((folder / _EVENT_TYPES).read_bytes(), type=EventTypes | None)


def load_histories(folder: Path) -> Histories:
    """Read the users and the events of the run or the bundle in `folder`."""
    offsets, items, times, types = load_arrays(folder, "events", "offsets", "items", "times", "types")
    purchases = None
    if (folder / "purchases.units.npy").exists():
        purchases = Purchases._make(load_arrays(folder, "purchases", *Purchases._fields))
    store_read = None
    if (folder / _STORE_READ).exists():
        store_read = msgspec.json.decode((folder / _STORE_READ).read_bytes(), type=StoreRead)
    people = None
    if (folder / _PEOPLE).exists():
        values = msgspec.json.decode((folder / _PEOPLE).read_bytes(), type=dict[str, list[str]])
        (codes,) = load_arrays(folder, "people", "codes")
        people = People(load_ids(folder, "people"), values, codes)
    guests = None
    if (folder / "guests.rows.npy").exists():
        (guest_rows,) = load_arrays(folder, "guests", "rows")
        guests = Guests(load_ids(folder, "guests"), guest_rows)
    return Histories(
        users=load_ids(folder, "users"),
        offsets=offsets,
        items=items,
        times=times,
        types=types,
        event_types=load_event_types(folder),
        purchases=purchases,
        store_read=store_read,
        people=people,
        guests=guests,
    )


def load_signals(folder: Path, plan: ScoringPlan) -> dict[str, Signal]:
    """Read the signals that a fit has counted, by name. A `plan` that needs one which this code lacks is refused."""
    unknown = plan.gains.signals - {kind.name for kind in SIGNALS}
    if unknown:
        raise ArtifactError(
            f"{folder} uses the signal {min(unknown)}, which this Polyrec lacks. Upgrade, or fit again."
        )
    stored = {}
    for kind in SIGNALS:
        if kind.stored_as is not None and any(folder.glob(f"{kind.stored_as}.*.npy")):
            names = _arrays_of(kind)
            arrays = load_arrays(folder, kind.stored_as, *names)
            stored[kind.name] = kind(**dict(zip(names, arrays, strict=True)))
    return stored


def _arrays_of(kind: type[Signal]) -> list[str]:
    """The names of the arrays that a stored signal of this `kind` holds."""
    return [field.name for field in fields(kind)]


def load_traits(folder: Path) -> Traits | None:
    """Read the items' traits from the run or the bundle in `folder`. None if it has none."""
    if not (folder / "traits.codes.npy").exists():
        return None
    codes, usual = load_arrays(folder, "traits", "codes", "usual")
    return Traits(_load_trait_encoder(folder), codes, usual)


def save_text_encoder(folder: Path, encoder: TextEncoder | None) -> None:
    """Write an `encoder` of any kind into a run's or a bundle's `folder`. For None, nothing is written."""
    if isinstance(encoder, SentenceEncoder):
        encoder.copy_to(folder / _TEXT)
    elif isinstance(encoder, TraitEncoder):
        (folder / _TRAITS).write_bytes(msgspec.json.encode(encoder))
    elif encoder is not None:
        _save_texts(folder, words=Texts.of(encoder.words), entities=Texts.of(encoder.entities))


def load_text_encoder(folder: Path, kind: FeatureKind | None) -> TextEncoder | None:
    """The encoder that a run or a bundle holds, if its features come from text or attributes."""
    if kind == "traits":
        return _load_trait_encoder(folder)
    if kind == "sentences":
        return SentenceEncoder.copied(folder / _TEXT)
    if kind == "words":
        return Vocabulary(words=_load_tokens(folder, "words"), entities=_load_tokens(folder, "entities"))
    return None


def _load_tokens(folder: Path, prefix: str) -> dict[str, int]:
    """Read a vocabulary's words or entities, each with its number. They count from 1, since 0 is padding."""
    tokens = _load_texts(folder, prefix).take()
    return {token or "": number for number, token in enumerate(tokens, 1)}


def _load_trait_encoder(folder: Path) -> TraitEncoder:
    return msgspec.json.decode((folder / _TRAITS).read_bytes(), type=TraitEncoder)


def _save_texts(folder: Path, **columns: Texts) -> None:
    for prefix, texts in columns.items():
        save_arrays(folder, prefix, text=texts.data, offsets=texts.offsets)


def _load_texts(folder: Path, prefix: str) -> Texts:
    data, offsets = load_arrays(folder, prefix, "text", "offsets")
    return Texts(data, offsets)
