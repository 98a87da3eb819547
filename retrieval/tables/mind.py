"""Microsoft's MIND as it is shipped: a folder or a zip with behaviors.tsv and news.tsv.

MIND is a data set of news. behaviors.tsv has its impressions, and news.tsv its articles. An *entity* is a person, a
place or a thing that an article mentions, known by its id in Wikidata.
"""

import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, cast

import msgspec

from retrieval.errors import DataError
from retrieval.model.catalogue import ENTITY_ATTRIBUTE, Catalogue, Ids, Taxonomy, Texts
from retrieval.support.plain import MAX_ID_BYTES
from retrieval.tables import Rows, local_path
from retrieval.tables.files import File, empty, open_text
from retrieval.tables.names import is_known, listed

NEWS = "news.tsv"
ENTITY_VECTORS = "entity_embedding.vec"
_BEHAVIORS = re.compile(r"(?i)(?!\.).*behaviou?rs\.tsv(\.gz)?")
# A line of news has an id, a topic, a subtopic, a title, an abstract, a URL, and the title's and abstract's entities.
_NEWS_FIELDS = 8
_TITLE_ENTITIES = 6
# A field in quotes, with doubled quotes within it.
_REQUOTED = re.compile(r'"[^"]*(?:""[^"]*)+"')


class _Entity(msgspec.Struct):
    WikidataId: str


_ENTITIES = msgspec.json.Decoder(list[_Entity])


class _Article(NamedTuple):
    id: str
    title: str
    topic: str | None
    subtopic: str | None
    entities: str
    """The Wikidata ids of the entities in its title, between spaces."""


def _is_behaviors(name: str) -> bool:
    """Whether a file with this `name` is MIND's file of impressions."""
    return bool(_BEHAVIORS.fullmatch(Path(name).name))


def find_behaviors(rows: Rows) -> File | None:
    """Return MIND's behaviours file, if these `rows` are a path that names or holds one."""
    path = local_path(rows)
    if path is None:
        return None
    files = _behaviors_at(path)
    if len(files) > 1:
        names = listed([str(file) for file in files])
        raise DataError(f"{path} holds several sets of impressions: {names}. Name one.")
    return files[0] if files else None


def _behaviors_at(path: Path) -> Sequence[File]:
    """Return the behaviours files in a folder or a zip, or the `path` itself if it is one."""
    if path.is_dir():
        return sorted(file for file in path.rglob("*") if _is_behaviors(file.name))
    if not path.is_file():
        return []
    if path.suffix.lower() == ".zip":
        if not zipfile.is_zipfile(path):
            raise DataError(f"{path} is a damaged or unfinished zip file. Copy it again.")
        archive = zipfile.Path(path)
        return [archive / name for name in archive.root.namelist() if _is_behaviors(name)]
    return [path] if _is_behaviors(path.name) else []


def beside(file: File, name: str) -> File | None:
    """The file with this `name`, gzipped or not, in the same folder as another `file`."""
    folder = cast(File, file.parent)
    for other in (folder / name, folder / f"{name}.gz"):
        if other.is_file():
            return other
    return None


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
    is_tsv = path.is_file() and ".tsv" in path.name.lower()
    return path if is_tsv and _starts_as_news(path, encoding) else None


def _starts_as_news(path: Path, encoding: str) -> bool:
    """Whether a file's first line has the fields of MIND's news, or the file has its name and no header."""
    with tab_lines(path, encoding) as lines:
        _, cells = next(lines, (0, [""]))
    ends_in_entities = len(cells) == _NEWS_FIELDS and all(cell[:1] in ("", "[") for cell in cells[-2:])
    id_and_title = cells[:1] + cells[3:4]  # Slices, since the line may be shorter.
    has_header = any(map(is_known, id_and_title))
    return ends_in_entities or (path.name == NEWS and not has_header)


@contextmanager
def tab_lines(file: File, encoding: str) -> Iterator[Iterator[tuple[int, list[str]]]]:
    """The number and the fields of each line that is not blank, of a `file` in this `encoding`. Quotes hide no tab."""
    with open_text(file, encoding) as text:
        yield _numbered_fields(text)


def _numbered_fields(lines: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(lines, 1):
        if line.strip():
            yield number, [_as_shipped(cell) for cell in line.split("\t")]


def _as_shipped(cell: str) -> str:
    """Undo the quoting that pandas or a spreadsheet adds to a field with quotes in it. MIND itself quotes nothing."""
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
    """Read MIND's news `file`, which has this `encoding`. Of lines with one id, the first counts.

    Returns:
        The articles, and how many lines repeated an id.
    """
    articles: dict[str, _Article] = {}
    line_count = 0
    with tab_lines(file, encoding) as lines:
        for number, cells in lines:
            article = _article_of(cells, file, number)
            articles.setdefault(article.id, article)
            line_count += 1
    if not articles:
        raise empty(file)

    ids, titles, topics, subtopics, entities = zip(*articles.values(), strict=True)
    columns = {"category": topics, "subcategory": subtopics, ENTITY_ATTRIBUTE: entities}
    catalogue = Catalogue(
        ids=Ids.of(ids),
        titles=Texts.of(titles),
        attributes={name: Texts.of(values) for name, values in columns.items() if any(values)},
        taxonomy=Taxonomy.of(zip(topics, subtopics, strict=True)),
    )
    return catalogue, line_count - len(articles)


def _article_of(cells: list[str], file: File, number: int) -> _Article:
    """Read the `cells` of the line of a news `file` with this `number`."""
    # Editors trim the tabs before the last two fields when those are empty.
    if len(cells) < _NEWS_FIELDS - 2 or any(cells[_NEWS_FIELDS:]):
        raise malformed(file, number, f"has {len(cells)} fields between tabs, and news has {_NEWS_FIELDS}")
    item, topic, subtopic, title = cells[:4]
    title_entities = cells[_TITLE_ENTITIES] if len(cells) > _TITLE_ENTITIES else ""
    try:
        entities = _ENTITIES.decode(title_entities or "[]")
    except (msgspec.DecodeError, RecursionError):
        raise malformed(file, number, "has entities that are no JSON list with a WikidataId in each") from None
    return _Article(
        id=check_id(file, number, item),
        title=title,
        topic=topic or None,
        subtopic=subtopic or None,
        entities=" ".join(entity.WikidataId for entity in entities),
    )
