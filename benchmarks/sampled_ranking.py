"""HieRec at ranking held-out items against sampled ones: `python -m benchmarks.sampled_ranking LOG ITEMS [FLAG…]`.

It learns from the log, and then from 4,000 impressions alone. Negatives are drawn evenly, and again by
popularity, which leaves popularity nothing to go by. The flags go to `fit`.
"""

import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.commands import command, fit_and_export
from benchmarks.held_out import Impression, load, write_items, write_log, write_mind
from training.evaluation import baselines
from training.evaluation.metrics import auc, mean_of

IMPRESSIONS, SHOWN, TESTED = 4000, 20, 100


def main(log: Path, items: Path, flags: list[str]) -> None:
    data, split = load(log, items)
    catalogue, past, random = data.catalogue, split.past, np.random.default_rng(0)
    draws = {"even": np.ones(len(catalogue)), "by popularity": past.popularity(len(catalogue)).astype(float)}

    def others(user: int, draw: str, count: int) -> np.ndarray:
        chances = draws[draw].copy()
        chances[data.histories[user][0]] = 0
        return random.choice(len(chances), count, replace=False, p=chances / chances.sum())

    def taught(draw: str) -> Iterator[Impression]:
        for user in random.choice(np.flatnonzero(past.lengths() > 1), IMPRESSIONS):
            history = past[user][0]
            cut = random.integers(1, len(history))
            yield user, history[:cut], history[cut : cut + 1], others(user, draw, SHOWN)

    with tempfile.TemporaryDirectory() as name:
        scratch, hierec = Path(name), ["--model", "hierec", *flags]
        files = (
            write_log(scratch / "log.csv", catalogue, past),
            "--items",
            write_items(scratch / "items.csv", catalogue),
        )
        from_log, _ = fit_and_export(scratch / "log", *files, *hierec)
        for draw in draws:
            tests = [
                (u, past[u][0], own, others(u, draw, TESTED)) for u, own in zip(split.users, split.wanted, strict=True)
            ]
            test = write_mind(scratch / f"test {draw}", catalogue, tests)
            few, _ = fit_and_export(
                scratch / draw, write_mind(scratch / f"few {draw}", catalogue, taught(draw)), *hierec
            )
            scores = {
                name: [scorer(history, np.append(passed, clicked)) for _, history, clicked, passed in tests]
                for name, scorer in baselines.scorers(past, data)
            }
            for name, bundle in {"HieRec, the log": from_log, f"HieRec, {IMPRESSIONS:,} impressions": few}.items():
                command("retrieval-client", "rank", "--bundle", bundle, "--behaviors", test, "--out", scratch / "ranks")
                lines = (scratch / "ranks").read_text().splitlines()
                scores[name] = [-np.array(json.loads(line.split()[1])) for line in lines]
            for name, lists in scores.items():
                figure = mean_of(np.array([auc(own[TESTED:], own[:TESTED]) for own in lists]))
                print(
                    f"negatives {draw:<15}{name:<28}AUC {figure.value:.3f} ±{figure.value - figure.low:.3f}", flush=True
                )


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
