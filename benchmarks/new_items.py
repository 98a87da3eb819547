"""Items that are hidden from training and added afterwards: `python -m benchmarks.new_items LOG [ITEMS] [FLAG…]`.

A tenth of the items is hidden. Each user is to find those that they had, among the hidden items alone and in the
whole catalogue. The flags go to `fit`, and must name a model of text.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.commands import command, fit_and_export
from benchmarks.held_out import load, write_items, write_log
from retrieval import Recommender
from training.evaluation.baselines import mean_cosine
from training.evaluation.metrics import hits_of, mean_of, stack_lists

K = 50


def main(log: Path, items: Path | None, flags: list[str]) -> None:
    data, _ = load(log, items)
    catalogue, histories = data.catalogue, data.histories
    hidden = np.random.default_rng(0).random(len(catalogue)) < 0.1
    past, future = histories.select(~hidden[histories.items]), histories.select(hidden[histories.items])
    users = np.flatnonzero(past.lengths() * future.lengths())
    wanted = [np.unique(future[user][0]) for user in users]
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        old, new = (write_items(scratch / f"{n}.csv", catalogue.subset(np.flatnonzero(hidden == n))) for n in (0, 1))
        bundle, _ = fit_and_export(scratch, write_log(scratch / "log.csv", catalogue, past), "--items", old, *flags)
        command("retrieval-client", "add-items", new, "--bundle", bundle)
        recommender, cosine = Recommender.load(bundle), mean_cosine(data.features)

        def untrained(user: int, allowed: np.ndarray) -> np.ndarray:
            rows = np.setdiff1d(allowed, past[user][0])
            return rows[np.argsort(-cosine(past[user][0], slice(None))[rows], kind="stable")[:K]]

        def served(user: int, allowed: np.ndarray) -> np.ndarray:
            allow = catalogue.ids.take(allowed) if len(allowed) < len(catalogue) else None
            answer = recommender.recommend(past.users.take(np.array([user]))[0], k=K, allow=allow)
            return catalogue.ids.find([item.item for item in answer.items])

        for among, allowed in {"the hidden": np.flatnonzero(hidden), "all items": np.arange(len(hidden))}.items():
            for name, best in {"untrained": untrained, "model": served}.items():
                lists = stack_lists((best(user, allowed) for user in users), len(users), K)
                recall = mean_of(hits_of(lists, wanted).recall)
                figures = f"recall@{K} {recall.value:.3f} ±{recall.value - recall.low:.3f}"
                print(f"among {among:<12}{name:<11}{figures}, {hidden[lists].mean():.0%} of slots are new", flush=True)


if __name__ == "__main__":
    log, *rest = sys.argv[1:]
    main(Path(log), None if rest[0].startswith("-") else Path(rest.pop(0)), rest)
