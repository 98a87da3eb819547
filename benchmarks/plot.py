"""The plot of recall against latency."""

from pathlib import Path


def plot_recall_and_latency(logs: dict[str, dict[str, tuple[float, float]]], ours: str, out: Path) -> None:
    """`logs[log][recommender]` is milliseconds and recall."""
    from matplotlib import colormaps
    from matplotlib.figure import Figure

    figure = Figure(figsize=(3.6 * len(logs) + 1.2, 3.6), layout="constrained")
    peers = list(dict.fromkeys(name for points in logs.values() for name in points if name != ours))
    colours, marks = colormaps["tab10"].colors, {}
    for axes, (log, points) in zip(figure.subplots(1, len(logs), squeeze=False)[0], logs.items(), strict=True):
        for name, point in points.items():
            if name == ours:
                marks[name] = axes.scatter(*point, s=220, color="black", marker="*", zorder=3)
            else:
                place = peers.index(name)
                marks[name] = axes.scatter(*point, s=45, color=colours[place], marker="os^"[place % 3], zorder=2)
        axes.set(title=log, xscale="log", xlabel="Milliseconds for one user", ylabel="Recall@50")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.margins(0.1)
        axes.set_ylim(bottom=0)
        axes.grid(color="0.92")
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(marks.values(), marks, loc="outside right center", frameon=False)
    figure.savefig(out, dpi=110)
