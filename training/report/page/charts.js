// The charts of quality and of training. Plotly reads tags in its labels, so none of them is a user's text.
"use strict";

const byId = (id) => document.getElementById(id);
const content = JSON.parse(byId("content").textContent);
const ACCENT = "#2563c9";
const RIVALS = ["#b6bec9", "#6d7888", "#d9a441", "#8fbf9f", "#c48fb3"];

// The legend is the page's own text, which wraps on a narrow screen where Plotly's would cover the chart.
function draw(id, traces, { xaxis, yaxis, height = 280, ...layout }) {
  const axis = { gridcolor: "#edf0f3", zeroline: false, automargin: true, fixedrange: true, tickangle: 0 };
  const font = { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#5b6675" };
  const axes = { xaxis: { ...axis, ...xaxis }, yaxis: { ...axis, ...yaxis } };
  const keys = traces.filter(({ name }) => name).map(({ name, marker }) => element("span", { style: `--colour: ${marker.color}` }, name));
  byId(id).before(element("p", { className: "aside legend" }, ...keys));
  byId(id).style.height = `${height}px`;
  const whole = { margin: { l: 36, r: 14, t: 6, b: 30, pad: 4 }, showlegend: false, font, ...layout, ...axes };
  Plotly.newPlot(id, traces, whole, { displayModeBar: false, responsive: true });
}

const line = (name, x, y, color, dash) => ({
  name, x, y, mode: "lines+markers", marker: { color }, line: { color, dash }, hovertemplate: "%{x}: %{y:.3f}<extra></extra>",
});

function drawParts(id, groups, metric) {
  const traces = Object.keys(groups[0][1].recall).map((name, number) => {
    const own = groups.map(([, part]) => part.recall[name]);
    return {
      type: "bar",
      orientation: "h",
      name: name === "model" ? byId("content").dataset.model : name,
      x: own.map((figure) => figure.value),
      y: groups.map(([label, part]) => `${label}<br>${counted(part.users, "user")}`),
      error_x: {
        array: own.map((figure) => figure.high - figure.value),
        arrayminus: own.map((figure) => figure.value - figure.low),
        thickness: 1,
        width: 2,
        color: "#1c2430",
      },
      marker: { color: number ? RIVALS[(number - 1) % RIVALS.length] : ACCENT },
      hovertemplate: "%{x:.3f}",
    };
  });
  draw(id, traces, {
    height: 60 + groups.length * (20 + 12 * traces.length),
    xaxis: { title: { text: metric }, rangemode: "nonnegative", nticks: 5 },
    yaxis: { type: "category", autorange: "reversed" },
  });
}

function drawBudgets(byBudget) {
  const x = Object.keys(byBudget.learned).map(Number);
  const values = (weights, field = "value") => x.map((k) => byBudget[weights][k][field]);
  const edge = { x, mode: "lines", line: { width: 0 }, hoverinfo: "skip" };
  const traces = [
    { ...edge, y: values("learned", "low") },
    { ...edge, y: values("learned", "high"), fill: "tonexty", fillcolor: `${ACCENT}1f` },
    line("equal", x, values("equal"), RIVALS[1], "dot"),
    line("decayed", x, values("decay"), RIVALS[2], "dash"),
    line("learned", x, values("learned"), ACCENT),
  ];
  draw("by-budget", traces, {
    hovermode: "x unified",
    xaxis: { title: { text: "k" } },
    yaxis: { title: { text: "recall@k" }, rangemode: "tozero" },
  });
}

// Both charts run to the last step. The last pass has no checks, and is shaded.
function drawTraining({ checks, popularity, steps, quality }, { kept, stopped }) {
  const column = (field) => checks.map((check) => check[field]);
  const shade = { type: "rect", x0: stopped, x1: steps, yref: "paper", y0: 0, y1: 1, fillcolor: "#e1e5ea", line: { width: 0 }, layer: "below" };
  const lastPass = steps > stopped ? [{ name: "last pass", x: [], y: [], marker: { color: shade.fillcolor } }] : [];
  const layout = { xaxis: { title: { text: "step" }, range: [0, 1.02 * steps], nticks: 6 }, shapes: [shade] };
  draw("loss", [line("loss", column("step"), column("loss"), ACCENT), ...lastPass], layout);

  const floor = { ...line("popularity", [0, stopped], [popularity, popularity], RIVALS[1], "dot"), mode: "lines" };
  const traces = [line("checks", column("step"), column("validation"), ACCENT), floor, ...lastPass];
  if (kept && quality) {
    const whole = line("the headline", [kept.step], [Object.values(quality.figures.model)[0].value], RIVALS[2]);
    traces.push({ ...whole, marker: { ...whole.marker, symbol: "diamond", size: 11 } });
  }
  draw("validation", traces, { ...layout, yaxis: { rangemode: "tozero" } });
}

if (content.course) drawTraining(content.outcome, content.course);
if (byId("by-budget")) {
  const quality = content.outcome.quality;
  const metric = Object.keys(quality.figures.model)[0];
  drawParts("by-history", content.by_history, metric);
  drawParts("by-popularity", Object.entries(quality.by_popularity), metric);
  drawBudgets(quality.by_budget);
}
