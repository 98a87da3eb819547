"""The flags that `fit`, `evaluate` and `candidates` share, and the steps from them to a dataset and a run."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from msgspec import structs
from typer import Option

from retrieval.errors import DataError
from retrieval.query import Device
from retrieval.tables import Place
from training.data.source import Reading, Source
from training.listening import LOGGED, Listener
from training.settings import Aims, Features, Holdout, ModelName, Preset, Settings, choose_settings, override

if TYPE_CHECKING:
    from retrieval.text import Vocabulary
    from training.data.dataset import Dataset
    from training.data.kept import Earlier
    from training.data.token_vectors import TokenVectors
    from training.fitting.distributed import Team
    from training.fitting.refit import Refit
    from training.run import Run

TEXT_MODEL = "Xenova/all-MiniLM-L6-v2"


def _feature(summary: str, *names: str, **more: Any) -> Any:
    return Option(*names, help=summary, rich_help_panel="Item features", **more)


def _split_names(flag_values: list[str] | str | None) -> tuple[str, ...]:
    """Return the names in a flag that may be repeated, and may hold several between commas."""
    text = flag_values if isinstance(flag_values, str) else ",".join(flag_values or [])
    names = (name.strip() for name in text.split(","))
    return tuple(name for name in names if name)


@dataclass(frozen=True)
class Recipe:
    """Which model to fit, and how. Each field is a flag.

    A fit calls `load`, `with_features` and `fit`, in that order.
    """

    model: Annotated[ModelName, Option(help="The model to fit. `hierec` needs items with titles and topics.")] = "mip"
    preset: Annotated[
        Preset,
        Option(help="The model's design and settings: `default` adapts to the log, and `paper` is as published."),
    ] = "default"
    repeats: Annotated[
        bool, Option("--repeats", help="Also recommend items that a user has had before, when they are due again.")
    ] = False
    trending: Annotated[
        bool, Option("--trending", help="Favour what is popular now, even if validation shows no gain from it.")
    ] = False
    holdout: Annotated[
        Holdout | None,
        Option(
            help="Validate on the log's last stretch of `time`, or on each `user`'s last events.",
            show_default="time, if enough users come back",
        ),
    ] = None
    features: Annotated[
        list[str] | None,
        _feature(
            "Learn from these item attributes only. `title` counts as one, and `none` turns them all off.",
            metavar="NAME,…",
            show_default="those that help",
        ),
    ] = None
    ignore_features: Annotated[
        list[str] | None,
        _feature("Never learn from these item attributes, such as stock or sales rank.", metavar="NAME,…"),
    ] = None
    text_model: Annotated[
        str | None,
        _feature(
            "Make item features from the titles with this sentence model, a Hugging Face id or a folder.",
            metavar="MODEL",
            show_default=f"for HieRec, {TEXT_MODEL}",
        ),
    ] = None
    with_ids: Annotated[
        bool, _feature("Learn a vector for each item id too, beside --text-model or --item-vectors.", "--with-ids")
    ] = False
    word_vectors: Annotated[
        Place | None,
        _feature("A file of word vectors in GloVe's format, for --model hierec --preset paper.", metavar="FILE"),
    ] = None
    entity_vectors: Annotated[
        Place | None,
        _feature(
            "A file of entity vectors in GloVe's format, for --model hierec --preset paper.",
            metavar="FILE",
            show_default="MIND's entity_embedding.vec",
        ),
    ] = None
    assignments: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="NAME=VALUE",
            help="Change a setting of the model or of its training, as in steps=500. The flag may be repeated.",
        ),
    ] = None
    seed: Annotated[int, Option(min=0, max=2**32, help="The random seed. The same seed gives the same model.")] = 0
    device: Annotated[Device, Option(help="Where to train. `auto` takes a GPU when there is one.")] = "auto"

    def load(self, source: Source, earlier: "Earlier | None" = None) -> tuple["Dataset", Reading]:
        """Check the flags, and read the data as this model needs it.

        Args:
            source: The tables, and how to read them.
            earlier: The runs before this one, which may keep events that were pruned from the store.

        Returns:
            The dataset, and the account of what was read.
        """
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
        """What the flags say that the model is to find."""
        return Aims(repeats=self.repeats, trending=self.trending, holdout=self.holdout)

    def with_features(
        self, data: "Dataset", source: Source, listener: Listener = LOGGED, earlier: "Dataset | None" = None
    ) -> "Dataset":
        """Return the dataset with its items' titles encoded, if this model reads them, and otherwise as it is.

        Args:
            data: The dataset that `load` gave.
            source: Where it came from. MIND's entity vectors are looked for beside the log.
            listener: Is told of the encoding.
            earlier: An earlier run's dataset. The titles that it has are not encoded again.
        """
        from retrieval.text import SentenceEncoder, TextEncoder, Vocabulary
        from training.data.titles import encode_titles

        reads_titles = self.model != "mip" or self.text_model is not None
        if data.features is not None or not reads_titles:
            return data
        self._settings(data)  # A mistyped setting should not wait for the encoding.
        if not len(data.catalogue.titles.data):
            raise DataError("No item has a title to be known by. Give --items FILE, or choose with --title-column.")
        text_model = self.text_model or TEXT_MODEL
        encoder: TextEncoder = Vocabulary.of(data.catalogue) if self._reads_words else SentenceEncoder.named(text_model)
        with listener.advancing("Encoding titles") as advance:
            features, reused_count = encode_titles(encoder, data.catalogue, earlier, advance)
        data = replace(data, text=encoder, features=features)
        if isinstance(encoder, Vocabulary):
            return replace(data, token_vectors=self._read_token_vectors(encoder, source, listener))
        reused = f", but for {reused_count:,} that the earlier run has" if reused_count else ""
        listener.tell("Text", f"titles encoded by {text_model}{reused}")
        return data

    def fit(
        self,
        data: "Dataset",
        out: Path | None = None,
        earlier: "Run | None" = None,
        team: "Team | None" = None,
        listener: Listener = LOGGED,
    ) -> "Run":
        """Choose the settings for a dataset, and fit the model to it.

        Args:
            data: The dataset that `with_features` gave.
            out: The folder to save the run in. With None, nothing is written.
            earlier: A run to start from. None fits from scratch.
            team: The workers that share the fit. None is one process.
            listener: Is told how the fit is going, and its outcome.
        """
        from training.fitting.distributed import ALONE
        from training.fitting.fit import FitContext, fit
        from training.fitting.refit import Refit

        refit = None if earlier is None else Refit(earlier, data)
        with listener.watching() as watcher:
            context = FitContext(device=self.device, watcher=watcher, team=team or ALONE, refit=refit)
            run = fit(data, self._settings(data, refit), out, context)
        listener.fitted(run.outcome, run.plan)
        return run

    @property
    def _reads_words(self) -> bool:
        """Whether the model learns from the words of titles itself, with no sentence model."""
        return self.model == "hierec" and self.preset == "paper"

    def _settings(self, data: "Dataset", refit: "Refit | None" = None) -> Settings:
        """Return the preset's settings for this dataset, as any refit and then the flags change them."""
        from training.data.holdout import decide

        if refit is None:
            # A published preset, or a fit on impressions, takes up trends or a hold-out in time only when asked to.
            is_free = self.preset == "default" and data.impressions is None
            aims = decide(data.histories, len(data.catalogue), self.aims, is_free)
        else:
            aims = refit.aims(self.aims)
        profile = data.profile(by_time=aims.holdout == "time")
        settings = choose_settings(self.model, self.preset, profile, self.seed, aims)
        settings = structs.replace(settings, features=self._feature_choice())
        if refit is not None:
            settings = refit.settings(settings)
        assignments = ["with_ids=true"] if self.with_ids else []
        assignments += self.assignments or []
        return override(settings, assignments)

    def _feature_choice(self) -> Features:
        only = None
        if self.features is not None:
            only = tuple(name for name in _split_names(self.features) if name != "none")
        return Features(only=only, ignore=_split_names(self.ignore_features))

    def _check(self, source: Source) -> None:
        """Raise a `DataError` if the flags contradict one another, or those of the `source`."""
        if self.trending and self.holdout == "user":
            raise DataError("--holdout user shows the model the future's trends. Leave out that or --trending.")
        has_features = self.text_model is not None or source.item_vectors is not None
        if self.text_model is not None and source.item_vectors is not None:
            raise DataError("--text-model and --item-vectors each give the items' features. Choose one.")
        if self._reads_words and (has_features or self.with_ids):
            raise DataError("HieRec's preset `paper` knows items by their words alone. Use --preset default.")
        if not self._reads_words and (self.word_vectors or self.entity_vectors):
            raise DataError("--word-vectors and --entity-vectors are for --model hierec --preset paper.")
        if self.with_ids and self.model == "mip" and not has_features:
            raise DataError("--with-ids adds to --text-model or --item-vectors. Give one, or leave it out.")
        if (self.features or self.ignore_features) and (self.model, self.preset) != ("mip", "default"):
            raise DataError("--features and --ignore-features are for MIP's preset `default`. Leave them out.")
        if self.model == "mip" and (source.topic_column or source.subtopic_column):
            raise DataError("MIP has no use for topics. Add --model hierec, or leave the topic flags out.")

    def _read_token_vectors(
        self, vocabulary: "Vocabulary", source: Source, listener: Listener
    ) -> dict[str, "TokenVectors"]:
        """Return the pretrained vectors of the `words` and of the `entities`, for those that have a file."""
        from retrieval.tables.mind import ENTITY_VECTORS, beside, find_behaviors
        from training.data.token_vectors import read_token_vectors

        behaviors = find_behaviors(source.log)
        minds_entity_file = beside(behaviors, ENTITY_VECTORS) if behaviors else None
        files = {
            "words": Path(self.word_vectors) if self.word_vectors else None,
            "entities": Path(self.entity_vectors) if self.entity_vectors else minds_entity_file,
        }
        tokens = {"words": vocabulary.words, "entities": vocabulary.entities}
        vectors = {}
        for name, file in files.items():
            if file is not None:
                vectors[name] = read_token_vectors(file, tokens[name], source.encoding)
                counts = f"{len(vectors[name].rows):,} of {len(tokens[name]):,}"
                listener.tell(name.capitalize(), f"{counts} start from {file}")
        return vectors
