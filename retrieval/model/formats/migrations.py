"""Reading what earlier releases wrote. Their folders are never changed."""

from pathlib import Path
from typing import Any

import msgspec

from retrieval.model.formats.parts import load_arrays, load_event_types
from retrieval.model.spec import FORECAST_SIGNALS, NEIGHBOUR_SIGNALS, Ranker


def plan_of_format_1(folder: Path, combine: str, order: str) -> dict[str, Any]:
    """The plan that release 0.1's code implied, with the gains that it kept in files of their own."""
    signals = msgspec.json.decode((folder / "signals.json").read_bytes())
    plan: dict[str, Any] = {"combine": combine, "order": order, "staged": False}
    if combine == "mixture":
        plan |= {"interests_per_root": 1.5, "fetch": (4, 0.2, 2)}
    if signals["neighbours"]:
        (gains,) = load_arrays(folder, "neighbours", "gains")
        plan["neighbour_gains"] = dict(zip(NEIGHBOUR_SIGNALS, gains.tolist(), strict=True))
    if (old := signals["blend"]) is not None:
        known = load_event_types(folder)
        names = Ranker(0, old["repeats"], old["revisits"]).signals(known.liked if known else 1)
        plan["ranker"] = old | {
            "horizon": old["stretch"],
            "forecast": dict(zip(FORECAST_SIGNALS, old["forecast"], strict=False)),
            "gains": dict(zip(names, old["gains"], strict=True)),
        }
    return plan


def bundle_of_format_1(folder: Path, content: dict[str, Any]) -> dict[str, Any]:
    combine, ef = content["spec"]["scoring"], content["ef"]
    breadth = {"ef": ef, "by_depth": False, "enough": 0.5, "items_per_result": 50 if combine == "mixture" else 25}
    return content | {"plan": plan_of_format_1(folder, combine, content["spec"]["order"]), "breadth": ef and breadth}
