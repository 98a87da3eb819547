// The charts of quality and of training, and what all charts share.
"use strict";

const byId = (id) => document.getElementById(id);
const content = JSON.parse(byId("content").textContent);
const ACCENT = "#2563c9";
const RIVALS = ["#b6bec9", "#6d7888", "#d9a441", "#8fbf9f", "#c48fb3"];

function draw(id, traces, layout) {
  const axis = { gridcolor: "#edf0f3", zeroline: false, automargin: true, fixedrange: true };
  const usual = {
    margin: { l: 44, r: 12, t: 10, b: 30 },
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#5b6675" },
    legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", traceorder: "normal" },
  };
  const axes = { xaxis: { ...axis, ...layout.xaxis }, yaxis: { ...axis, ...layout.yaxis } };
  Plotly.react(id, traces, { ...usual, ...layout, ...axes }, { displayModeBar: false, responsive: true });
}

function drawParts(id, parts, metric, unit) {
  const groups = Object.entries(parts);
  const traces = Object.keys(groups[0][1].recall).map((name, number) => {
    const own = groups.map(([, part]) => part.recall[name]);
    return {
      type: "bar",
      name: name === "model" ? byId("content").dataset.model : name,
      x: groups.map(([label, part]) => `${label}<br>${part.users.toLocaleString("en")} users`),
      y: own.map((figure) => figure.value),
      error_y: {
        array: own.map((figure) => figure.high - figure.value),
        arrayminus: own.map((figure) => figure.value - figure.low),
        thickness: 1,
        width: 2,
        color: "#1c2430",
      },
      marker: { color: number ? RIVALS[(number - 1) % RIVALS.length] : ACCENT },
      hovertemplate: "%{y:.3f}",
    };
  });
  const xaxis = { type: "category", tickangle: 0, tickfont: { size: 10 }, title: { text: unit } };
  draw(id, traces, { xaxis, yaxis: { title: { text: metric }, rangemode: "nonnegative" } });
}

function drawBudgets(byBudget) {
  const x = Object.keys(byBudget.learned).map(Number);
  const values = (weights, field) => x.map((k) => byBudget[weights][k][field]);
  const edge = { x, mode: "lines", line: { width: 0 }, showlegend: false, hoverinfo: "skip" };
  const line = (weights, name, color, dash) => ({
    x, y: values(weights, "value"), name, mode: "lines+markers", line: { color, dash }, hovertemplate: "%{y:.3f}",
  });
  const traces = [
    { ...edge, y: values("learned", "low") },
    { ...edge, y: values("learned", "high"), fill: "tonexty", fillcolor: `${ACCENT}1f` },
    line("equal", "equal", RIVALS[1], "dot"),
    line("decay", "decayed", RIVALS[2], "dash"),
    { ...line("learned", "learned", ACCENT, "solid"), legendrank: 0 },
  ];
  draw("by-budget", traces, {
    hovermode: "x unified",
    xaxis: { title: { text: "k" } },
    yaxis: { title: { text: "recall@k" }, rangemode: "tozero" },
  });
}

function drawTraining({ checks, popularity }) {
  const x = checks.map((check) => check.step);
  const curve = (field) => ({
    x, y: checks.map((check) => check[field]), name: "model", mode: "lines+markers", line: { color: ACCENT },
    hovertemplate: "step %{x}: %{y:.3f}<extra></extra>",
  });
  const floor = { x, y: x.map(() => popularity), name: "popularity", mode: "lines", line: { color: RIVALS[1], dash: "dot" } };
  const xaxis = { title: { text: "step" } };
  draw("loss", [curve("loss")], { xaxis });
  draw("validation", [curve("validation"), floor], { xaxis, yaxis: { rangemode: "tozero" } });
}

drawTraining(content.outcome);
if (byId("by-budget")) {
  const quality = content.outcome.quality;
  const metric = Object.keys(quality.figures.model)[0];
  drawParts("by-history", quality.by_history, metric, "events in the history");
  drawParts("by-popularity", quality.by_popularity, metric, "of the catalogue, by users");
  drawBudgets(quality.by_budget);
}
