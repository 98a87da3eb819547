"""From the flags that `fit` and `evaluate` share to a dataset with the features that the model needs, and a run."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from msgspec import structs
from typer import Option

from retrieval.errors import DataError
from retrieval.query import Device, duration
from retrieval.tables import Place
from training.data.source import Reading, Source
from training.listening import LOGGED, Listener
from training.settings import Aims, Features, Holdout, ModelName, Preset, Settings, choose_settings, override

if TYPE_CHECKING:
    from training.data.dataset import Dataset
    from training.data.kept import Earlier
    from training.fitting.distributed import Team
    from training.fitting.refit import Refit
    from training.run import Run

TEXT_MODEL = "Xenova/all-MiniLM-L6-v2"


def _feature(summary: str, *names: str, **more: Any) -> Any:
    return Option(*names, help=summary, rich_help_panel="Item features", **more)


def _names(given: list[str] | str | None) -> tuple[str, ...]:
    names = (given if isinstance(given, str) else ",".join(given or [])).split(",")
    return tuple(filter(None, map(str.strip, names)))


@dataclass(frozen=True)
class Recipe:
    model: Annotated[ModelName, Option(help="`hierec` needs each item's title and topic.")] = "mip"
    preset: Annotated[Preset, Option(help="`paper` is the model as published.")] = "default"
    repeats: Annotated[bool, Option("--repeats", help="Recommend users' own items too, when they are due.")] = False
    trending: Annotated[
        bool, Option("--trending", help="Follow what is popular now, whether or not it seems to pay.")
    ] = False
    holdout: Annotated[
        Holdout | None,
        Option(
            help="Validate on the log's last stretch of `time`, or on each `user`'s last events.",
            show_default="time, if enough users come back",
        ),
    ] = None
    gap: Annotated[
        str | None, Option(metavar="DURATION", help="The least time between a history and its targets, such as 1d.")
    ] = None
    features: Annotated[
        list[str] | None,
        _feature("Learn from these attributes, `title` or `none`.", metavar="NAME,…", show_default="those that help"),
    ] = None
    ignore_features: Annotated[
        list[str] | None, _feature("Never learn from these, such as stock or sales rank.", metavar="NAME,…")
    ] = None
    text_model: Annotated[
        str | None,
        _feature(
            "Know items by their titles, through this sentence model: a hub id or a folder.",
            metavar="MODEL",
            show_default=f"for HieRec, {TEXT_MODEL}",
        ),
    ] = None
    with_ids: Annotated[bool, _feature("Learn a vector for each id, beside the features.", "--with-ids")] = False
    word_vectors: Annotated[Place | None, _feature("GloVe, for HieRec's preset `paper`.", metavar="FILE")] = None
    entity_vectors: Annotated[
        Place | None, _feature("For the same.", metavar="FILE", show_default="MIND's entity_embedding.vec")
    ] = None
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="Change a setting. May be repeated.")
    ] = None
    seed: Annotated[int, Option(min=0, max=2**32, help="The same seed gives the same model.")] = 0
    device: Annotated[Device, Option(help="`auto` takes a GPU when there is one.")] = "auto"

    def load(self, source: Source, earlier: "Earlier | None" = None) -> tuple["Dataset", Reading]:
        """The data of a `source` as this model needs it, with what the `earlier` runs keep of its store."""
        from training.data.kept import NO_EARLIER
        from training.data.loading import load_dataset

        self._check(source)
        data, reading = load_dataset(
            source, topics=self.model == "hierec", by_text=self.text_model is not None, earlier=earlier or NO_EARLIER
        )
        if self.repeats:
            reading.suggestions = [advice for advice in reading.suggestions if advice.flags != "--repeats"]
        return data, reading

    @property
    def aims(self) -> Aims:
        return Aims(self.repeats, self.trending, duration(self.gap or "") or 0, self.holdout)

    def with_features(
        self, data: "Dataset", source: Source, listener: Listener = LOGGED, earlier: "Dataset | None" = None
    ) -> "Dataset":
        """Encode the items' text, where the model reads it. Titles that `earlier` has keep its vectors."""
        from retrieval.text import SentenceEncoder, Vocabulary
        from training.data.titles import encode_titles

        if data.features is not None or (self.model == "mip" and self.text_model is None):
            return data
        self._settings(data)  # A mistyped setting should not wait for the encoding.
        if not len(data.catalogue.titles.data):
            raise DataError("No item has a title to be known by. Give --items FILE, or choose with --title-column.")
        text = (
            Vocabulary.of(data.catalogue) if self._reads_words else SentenceEncoder.named(self.text_model or TEXT_MODEL)
        )
        with listener.advancing("Encoding titles") as advance:
            features, kept = encode_titles(text, data.catalogue, earlier, advance)
        data = replace(data, text=text, features=features)
        if isinstance(text, Vocabulary):
            return self._with_token_vectors(data, source, {"words": text.words, "entities": text.entities}, listener)
        reused = f", but for {kept:,} that the earlier run has" * bool(kept)
        listener.tell("Text", f"titles encoded by {self.text_model or TEXT_MODEL}{reused}")
        return data

    def fit(
        self,
        data: "Dataset",
        out: Path | None = None,
        earlier: "Run | None" = None,
        team: "Team | None" = None,
        listener: Listener = LOGGED,
    ) -> "Run":
        from training.fitting.distributed import ALONE
        from training.fitting.fit import Means, fit
        from training.fitting.refit import Refit

        refit = None if earlier is None else Refit(earlier, data)
        with listener.watching() as watcher:
            run = fit(data, self._settings(data, refit), out, Means(self.device, watcher, team or ALONE, refit))
        listener.fitted(run.outcome, run.plan)
        return run

    @property
    def _reads_words(self) -> bool:
        return (self.model, self.preset) == ("hierec", "paper")

    def _settings(self, data: "Dataset", refit: "Refit | None" = None) -> Settings:
        from training.data.holdout import decide

        if refit is None:
            is_free = self.preset == "default" and data.impressions is None
            aims = decide(data.histories, len(data.catalogue), self.aims, is_free)
        else:
            aims = refit.aims(self.aims)
        profile = data.profile(by_time=aims.holdout == "time")
        settings = choose_settings(self.model, self.preset, profile, self.seed, aims)
        only = None if self.features is None else tuple(name for name in _names(self.features) if name != "none")
        settings = structs.replace(settings, features=Features(only, _names(self.ignore_features)))
        settings = settings if refit is None else refit.settings(settings)
        return override(settings, [*(["with_ids=true"] * self.with_ids), *(self.assignments or [])])

    def _check(self, source: Source) -> None:
        if self.gap is not None and duration(self.gap) is None:
            raise DataError(f"--gap {self.gap} is not a duration such as 90m, 6h or 1d.")
        if self.trending and self.holdout == "user":
            raise DataError("--holdout user shows the model the future's trends. Leave out that or --trending.")
        features = self.text_model is not None, source.item_vectors is not None
        if all(features):
            raise DataError("--text-model and --item-vectors each give the items' features. Choose one.")
        if self._reads_words and (any(features) or self.with_ids):
            raise DataError("HieRec's preset `paper` knows items by their words alone. Use --preset default.")
        if not self._reads_words and (self.word_vectors or self.entity_vectors):
            raise DataError("--word-vectors and --entity-vectors are for --model hierec --preset paper.")
        if self.with_ids and self.model == "mip" and not any(features):
            raise DataError("--with-ids adds to --text-model or --item-vectors. Give one, or leave it out.")
        if (self.features or self.ignore_features) and (self.model, self.preset) != ("mip", "default"):
            raise DataError("--features and --ignore-features are for MIP's preset `default`. Leave them out.")
        if self.model == "mip" and (source.topic_column or source.subtopic_column):
            raise DataError("MIP has no use for topics. Add --model hierec, or leave the topic flags out.")

    def _with_token_vectors(
        self, data: "Dataset", source: Source, tokens: dict[str, dict[str, int]], listener: Listener
    ) -> "Dataset":
        from retrieval.tables.mind import ENTITY_VECTORS, beside, find_behaviors
        from training.data.token_vectors import read_token_vectors

        behaviors = find_behaviors(source.log)
        shipped = beside(behaviors, ENTITY_VECTORS) if behaviors else None
        words, entities = (Path(own) if own else None for own in (self.word_vectors, self.entity_vectors))
        found = {}
        for name, file in {"words": words, "entities": entities or shipped}.items():
            if file is not None:
                found[name] = read_token_vectors(file, tokens[name], source.encoding)
                counts = f"{len(found[name].rows):,} of {len(tokens[name]):,}"
                listener.tell(name.capitalize(), f"{counts} start from {file}")
        return replace(data, token_vectors=found)
