"""Reading what earlier releases wrote. Their folders are never changed, and their plans are migrated here alone.

A migration takes the `content` of a folder's manifest as plain JSON, and gives that of the next format. Some of the
old formats' words are gone from the rest of the code:

    neighbours      what is now the signal `followers`
    blend, ranker   the learned gains, in format 1 and in format 2
    revisits        whether the user's own items had gains of their own
    stretch         the horizon
    momentum        how much of the trends' forecast was added to the network's score, in a model without trends
"""

from pathlib import Path
from typing import Any

import msgspec

from retrieval.model.clock import end_of
from retrieval.model.formats.parts import load_arrays, load_event_types
from retrieval.model.plan import FORECAST, NETWORK, POPULARITY
from retrieval.signals.trends import INGREDIENTS, momentum_forecast

_Plan = dict[str, Any]

# Formats 1 and 2 had these signals of an item. Each stood once for a user's own items, and once for the others.
# They also weighed the item's bias, whose work popularity does as well.
_ITEM_COLUMNS = {
    "network": NETWORK,
    "popularity": POPULARITY,
    "forecast": FORECAST,
    "factors": "factors.likeness",
}
# The first columns of the signal `repeats`, in the order in which format 1 kept their gains.
_HABITS = (
    "own", "own_items", "occasions", "loyalty", "last_seen", "bought", "buys", "early", "overdue", "rate", "own_rate",
)  # fmt: skip
# What a plan without a ranker meant: the network's score alone.
_NO_RANKER: _Plan = {"gains": {"network": 1.0}, "half_life": None, "revisits": False, "repeats": False, "horizon": None}


def plan_of_format_1(folder: Path, combine: str, order: str) -> _Plan:
    """Return, in format 2, the plan that release 0.1's code implied.

    `folder` is a run or a bundle, which kept its gains in files of their own. `combine` and `order` are from its spec.
    """
    signals = msgspec.json.decode((folder / "signals.json").read_bytes())
    plan: _Plan = {"combine": combine, "order": order}
    if combine == "mixture":
        # These were constants in that release's code.
        plan |= {"interests_per_root": 1.5, "fetch": (4, 0.2, 2)}
    if signals["neighbours"]:
        (gains,) = load_arrays(folder, "neighbours", "gains")
        plan["neighbour_gains"] = dict(zip(("recent", "lasting"), gains.tolist(), strict=True))
    blend = signals["blend"]
    if blend is not None:
        names = ["network", "bias", "popularity", "forecast", "factors"]
        if blend["revisits"]:
            names += [*(f"own {name}" for name in names), *_repeat_columns(folder)]
        plan["ranker"] = blend | {
            "horizon": blend["stretch"],
            "forecast": dict(zip(INGREDIENTS, blend["forecast"], strict=False)),
            "gains": dict(zip(names, blend["gains"], strict=True)),
        }
    return plan


def bundle_of_format_1(folder: Path, content: dict[str, Any]) -> dict[str, Any]:
    """Turn the manifest's `content` of the bundle in `folder` from format 1 into format 2."""
    combine = content["spec"]["scoring"]
    breadth = None if content["ef"] is None else {"ef": content["ef"]}
    return content | {"plan": plan_of_format_1(folder, combine, content["spec"]["order"]), "breadth": breadth}


def bundle_of_format_2(folder: Path, content: dict[str, Any]) -> dict[str, Any]:
    """Turn a bundle's `content` from format 2 into format 3. Its item vectors have their momentum in them already."""
    return content | {"plan": _plan_of_format_2(folder, content["plan"], momentum=0)}


def run_of_format_2(folder: Path, content: dict[str, Any]) -> dict[str, Any]:
    """Turn the manifest's `content` of the run in `folder` from format 2 into format 3."""
    return content | {"plan": _plan_of_format_2(folder, content["plan"], content["plan"].get("momentum", 0))}


def _plan_of_format_2(folder: Path, old: _Plan, momentum: float) -> _Plan:
    """Turn the `old` plan of format 2 into one of format 3, in which each signal has its own gains.

    Format 2 added the neighbours to the network's score, and a ranker might then weigh that sum against the rest.
    """
    ranker = old.get("ranker") or _NO_RANKER
    old_gains = ranker["gains"]
    trending = ranker["half_life"] is not None
    neighbour_gains = old.get("neighbour_gains", {})
    counting: _Plan = {}
    if neighbour_gains:
        (neighbours,) = load_arrays(folder, "neighbours", "rows")  # [items, followers of each]
        counting["followers"] = neighbours.shape[1]
    if trending:
        counting["forecast"] = {"half_life": ranker["half_life"], "gains": ranker["forecast"]}
    elif momentum:
        (times,) = load_arrays(folder, "events", "times")
        counting["forecast"] = msgspec.to_builtins(momentum_forecast(times, end_of(times)))

    def item_gains(prefix: str) -> dict[str, float]:
        gains = {column: old_gains.get(prefix + name, 0.0) for name, column in _ITEM_COLUMNS.items()}
        if not trending:
            gains[FORECAST] = momentum * gains[NETWORK]
        return gains | {f"followers.{name}": gains[NETWORK] * gain for name, gain in neighbour_gains.items()}

    usual_gains = item_gains("")
    own_item_gains = {}
    if ranker["revisits"]:
        # Format 2 had whole gains for a user's own items. Format 3 has what is added to the usual ones.
        own_item_gains = {column: gain - usual_gains[column] for column, gain in item_gains("own ").items()}
        usual_gains |= {column: old_gains.get(name, 0.0) for name, column in _repeat_columns(folder).items()}
        counting["repeat_horizon"] = ranker["horizon"]
    no_history = {FORECAST if trending else POPULARITY: 1.0}
    return old | {
        "gains": {"usual": usual_gains, "own": own_item_gains, "no_history": no_history},
        "counting": counting,
        "trending": trending,
        "repeats": ranker["repeats"],
        "horizon": ranker["horizon"],
    }


def _repeat_columns(folder: Path) -> dict[str, str]:
    """The columns of the signal `repeats` by their old names, in the order of format 1."""
    types = load_event_types(folder)
    columns = {habit.replace("_", " "): f"repeats.{habit}" for habit in _HABITS}
    for code in range(1 if types is None else types.first_negative):
        for speed in ("fast", "usual", "slow"):
            columns[f"type {code}, {speed}"] = f"repeats.type_{code}_{speed}"
    return columns
