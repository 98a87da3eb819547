// The sample of users. Ids and titles enter the page as text nodes, and Plotly through `inert`.
"use strict";

const COLOURS = ["#2563c9", "#e8812b", "#2a9d6f", "#d1495b", "#8661c1", "#1fa5b8", "#b8962e", "#d06fb0", "#7a5c48", "#6a8d2f"];
const GROUPS = { repeat: ["Again", "#39424e"], trending: ["Trending", "#8b95a3"], popular: ["Popular items", "#8b95a3"] };
const OTHERS = "#b6bec9";
let chosen = null;

// Plotly reads a few HTML tags in its labels.
const inert = (text) => text.replace(/[&<>]/g, (mark) => ({ "&": "&amp;", "<": "&lt;", ">": "&gt;" })[mark]);
const clipped = (text, length) => ([...text].length > length ? `${[...text].slice(0, length - 1).join("")}…` : text);
const percent = (share) => `${Math.round(100 * share)}%`;

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function colourOf(person, strand) {
  return byId("tree") && strand === person.strands.length - 1 ? OTHERS : COLOURS[strand % COLOURS.length];
}

function drawHistory(person) {
  const dated = person.events[0][1] !== null;
  const byDate = dated && byId("by-date").checked;
  byId("dating").hidden = !dated;
  const first = person.length - person.events.length + 1;
  const x = person.events.map(([, time], place) => (byDate ? time : first + place));
  const room = Math.max(x.at(-1) - x[0], 1) / 40;
  const nticks = byId("timeline").clientWidth < 500 ? 3 : 7;
  const ticks = { nticks, tickangle: 0, ticks: "outside", tickcolor: "#fff", tickprefix: byDate ? "" : "event " };
  const xaxis = { type: byDate ? "date" : "linear", range: [x[0] - room, x.at(-1) + room], automargin: false, ...ticks };
  const margin = { l: 84, r: 20, t: 6, b: 40 };
  const marks = {
    x,
    // Events of one time would hide one another.
    y: person.events.map(([, , strand], place) => strand + (byDate ? ((place * 0.382) % 1) * 0.5 - 0.25 : 0)),
    mode: "markers",
    hoverinfo: "text",
    hovertext: person.events.map(([title]) => inert(clipped(title, 70))),
    marker: {
      size: 8,
      color: person.events.map(([, , strand]) => colourOf(person, strand)),
      symbol: person.events.map(([, , , inWindow]) => (inWindow ? "circle" : "circle-open")),
    },
  };
  const lanes = {
    tickvals: person.strands.map((_, strand) => strand),
    ticktext: person.strands.map(({ name }) => inert(clipped(name, 12))),
    range: [person.strands.length - 0.4, -0.6],
    automargin: false,
  };
  byId("timeline").style.height = `${56 + 26 * person.strands.length}px`;
  draw("timeline", [marks], { margin, xaxis, yaxis: lanes, height: 56 + 26 * person.strands.length });

  const areas = person.strands.map(({ name, weights }, strand) => ({
    x: person.moments.map((place) => x[place]),
    y: weights,
    name: inert(clipped(name, 30)),
    stackgroup: "weights",
    line: { width: 1, color: "#fff" },
    fillcolor: `${colourOf(person, strand)}d9`,
    hoverlabel: { bgcolor: colourOf(person, strand) },
    hovertemplate: "%{y:.0%}",
    mode: "lines",
  }));
  const yaxis = { range: [0, 1], tickformat: ".0%", automargin: false };
  byId("weights").style.height = "240px";
  draw("weights", areas.reverse(), { margin, xaxis, yaxis, height: 240, showlegend: false, hovermode: "x" });
}

function drawTree(person) {
  const nodes = new Map();
  const add = (id, parent, label, weight, strand) => {
    const node = nodes.get(id) ?? { id, parent, label: inert(clipped(label, 40)), weight: 0, strand };
    nodes.set(id, { ...node, weight: node.weight + weight });
  };
  person.strands.forEach(({ interests }, strand) => {
    for (const number of interests) {
      const { kind, topic, subtopic, weight } = person.answer.interests[number];
      const parent = kind === "user" ? "user" : `topic ${topic}`;
      add(parent, "", kind === "user" ? "Unread topics" : (topic ?? "No topic"), kind === "subtopic" ? 0 : weight, strand);
      if (kind === "subtopic") add(`${number}`, parent, subtopic ?? "No subtopic", weight, strand);
    }
  });
  const column = (read) => [...nodes.values()].map(read);
  const tree = {
    type: "treemap",
    ids: column((node) => node.id),
    parents: column((node) => node.parent),
    labels: column((node) => node.label),
    values: column((node) => node.weight),
    marker: { colors: column((node) => tint(colourOf(person, node.strand), node.parent ? 0.6 : 0)), line: { color: "#fff", width: 1 } },
    hovertemplate: "%{label}: %{percentRoot:.0%}<extra></extra>",
    pathbar: { visible: false },
  };
  draw("tree", [tree], { margin: { l: 0, r: 0, t: 0, b: 0 } });
}

function tint(colour, white) {
  const channels = colour.match(/\w\w/g).map((hex) => Math.round(parseInt(hex, 16) * (1 - white) + 255 * white));
  return `rgb(${channels})`;
}

function showBudget(person) {
  const { interests, items } = person.answer;
  // An interest's weight is its share among the interests, as in the chart, whatever slots the groups take.
  const parts = person.strands.map((strand, number) => ({ ...strand, colour: colourOf(person, number), weight: strand.weights.at(-1) }));
  interests.forEach(({ kind }, number) => {
    if (kind in GROUPS) parts.push({ name: GROUPS[kind][0], colour: GROUPS[kind][1], interests: [number] });
  });
  for (const part of parts) part.items = items.filter((item) => part.interests.includes(item.interest));
  parts.sort((one, other) => other.items.length - one.items.length || other.weight - one.weight);
  byId("budget-name").textContent = `A budget of ${items.length} items`;
  byId("budget").replaceChildren(
    ...parts.filter((part) => part.items.length).map(({ name, colour, items }) =>
      element("span", { title: `${name}: ${items.length}`, style: `flex: ${items.length}; background: ${colour}` })),
  );
  byId("strands").replaceChildren(...parts.map((part) => strandOf(part, interests)));
}

function strandOf({ name, colour, weight, items, interests: numbers }, interests) {
  const behind = numbers.map((number) => interests[number]).filter(({ kind }) => kind === "interest" || kind === "topic");
  const titles = behind.flatMap((own) => own.history.map((item, place) => own.history_titles[place] ?? item));
  const weighed = weight === undefined ? "" : `weight ${percent(weight)}, `;
  return element(
    "div",
    { className: "strand", style: `border-color: ${colour}` },
    element("h4", {}, name, element("small", {}, `${weighed}budget ${items.length}`)),
    titles.length ? element("p", { className: "aside", title: titles.join("\n") }, `from ${titles.join("; ")}`) : "",
    element("ol", {}, ...items.map((item) => element("li", { value: item.rank, title: item.item }, item.title ?? item.item))),
  );
}

function show(person) {
  chosen = person;
  byId("person").hidden = !person;
  for (const other of content.people) other.button.setAttribute("aria-pressed", other === person);
  if (!person) return;
  const shown = person.events.length < person.length ? `The newest ${person.events.length} of ` : "";
  const hollow = person.events[0][3] ? "" : " Hollow ones are from before the model's window.";
  byId("name").textContent = `User ${person.user}`;
  byId("about").textContent = `${shown}${person.length.toLocaleString("en")} events. Point at one for its title.${hollow}`;
  drawHistory(person);
  if (byId("tree")) drawTree(person);
  showBudget(person);
}

function search() {
  const text = byId("search").value.trim().toLowerCase();
  const closeness = ({ user, words }) => [user.toLowerCase() === text, user.toLowerCase().includes(text), words.includes(text)].indexOf(true);
  const found = content.people.filter((person) => closeness(person) >= 0).sort((one, other) => closeness(one) - closeness(other));
  byId("found").textContent = `${found.length} of ${content.people.length} in the sample`;
  byId("people").replaceChildren(...found.map((person) => person.button));
  if (found[0] !== chosen) show(found[0]);
}

if (byId("users")) {
  for (const person of content.people) {
    const titles = [...person.events.map(([title]) => title), ...person.answer.items.map((item) => item.title ?? item.item)];
    person.words = titles.join("\n").toLowerCase();
    const size = element("small", {}, `${person.length.toLocaleString("en")} events`);
    person.button = element("button", { type: "button", onclick: () => show(person) }, element("span", {}, person.user), size);
  }
  byId("search").oninput = search;
  byId("by-date").onchange = () => drawHistory(chosen);
  search();
}
