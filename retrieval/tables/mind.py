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
from retrieval.tables import Rows, local_path
from retrieval.tables.files import File, empty, open_text
from retrieval.tables.names import is_known, listed

NEWS = "news.tsv"
ENTITY_VECTORS = "entity_embedding.vec"
_BEHAVIORS = re.compile(r"(?i)(?!\.).*behaviou?rs\.tsv(\.gz)?")
_NEWS_FIELDS = 8
_REQUOTED = re.compile(r'"[^"]*(?:""[^"]*)+"')


class _Entity(msgspec.Struct):
    WikidataId: str


_ENTITIES = msgspec.json.Decoder(list[_Entity])


def _is_behaviors(name: str) -> bool:
    """Whether a file with this `name` is MIND's file of impressions."""
    return bool(_BEHAVIORS.fullmatch(Path(name).name))


def find_behaviors(rows: Rows) -> File | None:
    """MIND's behaviours file, if these `rows` are a path that names or holds one."""
    path = local_path(rows)
    if path is None:
        return None
    found: Sequence[File]
    if path.is_dir():
        found = sorted(file for file in path.rglob("*") if _is_behaviors(file.name))
    elif path.suffix.lower() == ".zip" and path.is_file():
        if not zipfile.is_zipfile(path):
            raise DataError(f"{path} is a damaged or unfinished zip file. Copy it again.")
        archive = zipfile.Path(path)
        found = [archive / name for name in archive.root.namelist() if _is_behaviors(name)]
    else:
        found = [path] if _is_behaviors(path.name) and path.is_file() else []
    if len(found) > 1:
        raise DataError(f"{path} holds several sets of impressions: {listed(list(map(str, found)))}. Name one.")
    return found[0] if found else None


def beside(file: File, name: str) -> File | None:
    """The file with this `name`, gzipped or not, in the same folder as another `file`."""
    folder = cast(File, file.parent)
    return next((other for other in (folder / name, folder / f"{name}.gz") if other.is_file()), None)


def find_news(rows: Rows, encoding: str) -> File | None:
    """MIND's news file, if these `rows` are a path that names or holds one in this `encoding`, and no other table."""
    path = local_path(rows)
    if path is None:
        return None
    if path.is_dir() and (path / NEWS).is_file():
        path = path / NEWS
    behaviors = find_behaviors(path)
    if behaviors is not None:
        return beside(behaviors, NEWS)
    if not path.is_file() or ".tsv" not in path.name.lower():
        return None
    with tab_lines(path, encoding) as lines:
        _, cells = next(lines, (0, [""]))
    ends_in_entities = len(cells) == _NEWS_FIELDS and all(cell[:1] in ("", "[") for cell in cells[-2:])
    id_and_title = cells[:1] + cells[3:4]
    has_header = any(map(is_known, id_and_title))
    return path if ends_in_entities or (path.name == NEWS and not has_header) else None


@contextmanager
def tab_lines(file: File, encoding: str) -> Iterator[Iterator[tuple[int, list[str]]]]:
    """The number and the fields of each line that is not blank, of a `file` in this `encoding`. Quotes hide no tab."""
    with open_text(file, encoding) as text:
        lines = ((number, line) for number, line in enumerate(text, 1) if line.strip())
        yield ((number, [_as_shipped(cell) for cell in line.split("\t")]) for number, line in lines)


def _as_shipped(cell: str) -> str:
    """MIND quotes nothing. Saved again by pandas or a spreadsheet, a field with quotes is quoted, and they doubled."""
    cell = cell.strip()
    return cell[1:-1].replace('""', '"') if _REQUOTED.fullmatch(cell) else cell


def malformed(file: File, number: int, fault: str) -> DataError:
    """The error for the line of a `file` with this `number`. `fault` says what it has or is."""
    return DataError(f"Line {number} of {file} {fault}. Mend the line, or remove it.")


def check_id(file: File, number: int, text: str) -> str:
    """The `text`, if it can be an id. It is on the line of a `file` with this `number`."""
    if not 0 < len(text.encode()) <= MAX_ID_BYTES or "\0" in text:
        raise malformed(file, number, f"has {text!r:.40} for an id")
    return text


def read_news(file: File, encoding: str = "utf-8") -> tuple[Catalogue, int]:
    """The articles of a `file` in this `encoding`, and how many lines repeated an id. Of those, the first counts."""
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
