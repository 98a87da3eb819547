"""Microsoft's MIND as it is shipped: a folder or a zip with behaviors.tsv and news.tsv."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import cast

import msgspec

from retrieval.errors import DataError
from retrieval.model.catalogue import ENTITY_ATTRIBUTE, Catalogue, Ids, Taxonomy, Texts
from retrieval.query import MAX_ID_BYTES
from retrieval.tables.files import File, empty, open_text
from retrieval.tables.names import is_known, listed

NEWS, ENTITY_VECTORS = "news.tsv", "entity_embedding.vec"
_BEHAVIORS = re.compile(r"(?i)(?!\.).*behaviou?rs\.tsv(\.gz)?")
_NEWS_FIELDS = 8
_REQUOTED = re.compile(r'"[^"]*(?:""[^"]*)+"')


class _Entity(msgspec.Struct):
    WikidataId: str


_ENTITIES = msgspec.json.Decoder(list[_Entity])


def find_behaviors(path: Path) -> File | None:
    """The behaviours file that the path names or holds, if it is one of MIND's."""
    found: Sequence[File]
    if path.is_dir():
        found = sorted(file for file in path.rglob("*") if _BEHAVIORS.fullmatch(file.name))
    elif path.suffix.lower() == ".zip" and path.is_file():
        if not zipfile.is_zipfile(path):
            raise DataError(f"{path} is a damaged or unfinished zip file. Copy it again.")
        archive = zipfile.Path(path)
        found = [archive / name for name in archive.root.namelist() if _BEHAVIORS.fullmatch(Path(name).name)]
    else:
        found = [path] if _BEHAVIORS.fullmatch(path.name) and path.is_file() else []
    if len(found) > 1:
        raise DataError(f"{path} holds several sets of impressions: {listed(list(map(str, found)))}. Name one.")
    return found[0] if found else None


def beside(file: File, name: str) -> File | None:
    folder = cast(File, file.parent)
    return next((other for other in (folder / name, folder / f"{name}.gz") if other.is_file()), None)


def find_news(path: Path, encoding: str) -> File | None:
    """The news file that the path names or holds, if it is one of MIND's and no table of another shape."""
    if path.is_dir() and (path / NEWS).is_file():
        path = path / NEWS
    if behaviors := find_behaviors(path):
        return beside(behaviors, NEWS)
    if not path.is_file() or ".tsv" not in path.name.lower():
        return None
    with tab_lines(path, encoding) as lines:
        _, cells = next(lines, (0, [""]))
    shaped = len(cells) == _NEWS_FIELDS and all(cell[:1] in ("", "[") for cell in cells[-2:])
    return path if shaped or (path.name == NEWS and not any(map(is_known, cells[:1] + cells[3:4]))) else None


@contextmanager
def tab_lines(file: File, encoding: str) -> Iterator[Iterator[tuple[int, list[str]]]]:
    """The number and the fields of each line that is not blank. A quote never hides a tab."""
    with open_text(file, encoding) as text:
        yield ((n, list(map(_as_shipped, line.split("\t")))) for n, line in enumerate(text, 1) if line.strip())


def _as_shipped(cell: str) -> str:
    """MIND quotes nothing. Saved again by pandas or a spreadsheet, a field with quotes is quoted, and they doubled."""
    cell = cell.strip()
    return cell[1:-1].replace('""', '"') if _REQUOTED.fullmatch(cell) else cell


def malformed(file: File, number: int, fault: str) -> DataError:
    return DataError(f"Line {number} of {file} {fault}. Mend the line, or remove it.")


def check_id(file: File, number: int, text: str) -> str:
    if not 0 < len(text.encode()) <= MAX_ID_BYTES or "\0" in text:
        raise malformed(file, number, f"has {text!r:.40} for an id")
    return text


def read_news(file: File, encoding: str = "utf-8") -> tuple[Catalogue, int]:
    """The articles, and how many lines repeated an id. Of those, the first counts."""
    articles: dict[str, list[str | None]] = {}
    count = 0
    with tab_lines(file, encoding) as lines:
        for number, cells in lines:
            # Editors trim the tabs before the last two fields when those are empty.
            if len(cells) < _NEWS_FIELDS - 2 or any(cells[_NEWS_FIELDS:]):
                raise malformed(file, number, f"has {len(cells)} fields between tabs, and news has {_NEWS_FIELDS}")
            item, topic, subtopic, title, _, _, entities, *_ = (*cells, "")
            try:
                named = " ".join(entity.WikidataId for entity in _ENTITIES.decode(entities or "[]"))
            except (msgspec.DecodeError, RecursionError):
                raise malformed(file, number, "has entities that are no JSON list with a WikidataId in each") from None
            articles.setdefault(check_id(file, number, item), [title, topic or None, subtopic or None, named])
            count += 1
    if not articles:
        raise empty(file)
    titles, topics, subtopics, entity_ids = zip(*articles.values(), strict=True)
    attributes = {"category": topics, "subcategory": subtopics, ENTITY_ATTRIBUTE: entity_ids}
    catalogue = Catalogue(
        Ids.of(articles),
        Texts.of(titles),
        {name: Texts.of(values) for name, values in attributes.items() if any(values)},
        Taxonomy.of(zip(topics, subtopics, strict=True)),
    )
    return catalogue, count - len(articles)
