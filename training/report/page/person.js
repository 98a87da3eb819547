// One user of the sample. Ids and titles enter the page as text nodes only.
"use strict";

const OTHERS = "#b6bec9";
const DAY = 86_400_000;

const titleOf = (row) => content.sample.items[row][1] ?? content.sample.items[row][0];

function colourOf(person, strand) {
  return byId("tree") && strand === person.strands.length - 1 ? OTHERS : COLOURS[strand % COLOURS.length];
}

// A column holds the events since the moment before it, and is named for the last of them.
function columnsOf({ events, moments, length }) {
  const brief = events.at(-1)[1] - events[0][1] < 3 * DAY;
  const dateOf = (time) => new Date(time).toISOString().slice(0, brief ? 16 : 10).replace("T", " ");
  return moments.map((end, number) => ({
    events: events.slice(number ? moments[number - 1] + 1 : 0, end + 1),
    label: events[end][1] === null ? `event ${(length - events.length + end + 1).toLocaleString("en")}` : dateOf(events[end][1]),
  }));
}

function drawLanes(person, columns, matches) {
  const tracks = person.strands.map(() => element("div", { className: "track", ariaHidden: "true" }));
  columns.forEach(({ events }, number) => events.forEach(([row, , strand, inWindow], place) => {
    const left = (100 * (number + (place + 0.5) / events.length)) / columns.length;
    const dot = element("i", { title: titleOf(row), style: `left: ${left}%` });
    dot.classList.toggle("unread", !inWindow);
    dot.classList.toggle("match", matches.has(row));
    tracks[strand].append(dot);
  }));
  byId("lanes").replaceChildren(...person.strands.map(({ name }, strand) => element(
    "div",
    { className: "lane", style: `--colour: ${colourOf(person, strand)}` },
    element("span", {}, name), " ", element("small", {}), tracks[strand],
  )));
}

// Every column is as wide as any other, so the last one, which has the list's weights, can always be seen.
function drawWeights(person, columns) {
  byId("weights").replaceChildren(...columns.map((_, number) => element(
    "div",
    {},
    ...person.strands.map(({ name, weights }, strand) => element("span", {
      title: `${name}: ${percent(weights[number])}`,
      style: `height: ${100 * weights[number]}%; background: ${colourOf(person, strand)}`,
    })),
  )));
  byId("axis").replaceChildren(element("span", {}, columns[0].label), element("span", {}, `${columns.at(-1).label} (now)`));
}

// The slider, or a click on the chart, picks the column whose events and weights are written out.
function offerMoments(person, columns) {
  const slider = byId("moment");
  const pick = (number) => {
    const { label, events } = columns[number];
    Object.assign(slider, { max: columns.length - 1, value: number, ariaValueText: label });
    [...byId("weights").children].forEach((column, own) => column.classList.toggle("picked", own === number));
    byId("lanes").querySelectorAll("small").forEach((weight, strand) => {
      weight.textContent = percent(person.strands[strand].weights[number]);
    });
    byId("then").replaceChildren(element("strong", {}, `${label}: `), events.map(([row]) => titleOf(row)).join("; "));
  };
  slider.oninput = () => pick(slider.valueAsNumber);
  byId("course").onclick = ({ clientX }) => {
    const { left, width } = byId("weights").getBoundingClientRect();
    pick(Math.max(0, Math.min(Math.floor((columns.length * (clientX - left)) / width), columns.length - 1)));
  };
  pick(columns.length - 1);
}

// A card for each strand, with its interests' weight in the answer, and then one for each group.
function drawList({ strands, answer }, colour) {
  const parts = partsOf(answer);
  const kindOf = (number) => answer.interests[number].kind;
  const cards = strands.map(({ name, interests }, strand) => ({
    name,
    colour: colour(strand),
    weight: followsWeights(answer) ? interests.reduce((sum, number) => sum + parts[number].weight, 0) : undefined,
    // A topic's history holds its subtopics'.
    behind: interests.filter((number) => ["interest", "topic"].includes(kindOf(number))).flatMap((number) => parts[number].behind),
    items: interests.flatMap((number) => parts[number].items).sort((one, other) => one.rank - other.rank),
  }));
  const groups = parts.filter((_, number) => kindOf(number) in GROUPS);
  byId("list-name").textContent = `The list of ${counted(answer.items.length, "item")}`;
  drawInterests(byId("list"), [...cards, ...groups]);
}

function drawTree({ strands, answer }, colour) {
  const total = (interests) => interests.reduce((sum, { weight }) => sum + weight, 0);
  const whole = total(answer.interests.filter(({ kind }) => !(kind in GROUPS))) || 1;
  const branch = (name, interests, ...children) => {
    const share = total(interests) / whole;
    return element("li", { style: `--share: ${100 * share}%` }, element("div", {}, `${name} `, element("small", {}, percent(share))), ...children);
  };
  byId("tree").replaceChildren(...strands.flatMap(({ interests: numbers }, strand) => {
    const topics = Map.groupBy(numbers.map((number) => answer.interests[number]), ({ kind, topic }) => (kind === "user" ? "Unread topics" : (topic ?? "No topic")));
    return [...topics].map(([name, interests]) => {
      const leaves = interests.filter(({ kind }) => kind === "subtopic").map((own) => branch(own.subtopic ?? "No subtopic", [own]));
      const node = branch(name, interests, element("ul", {}, ...leaves));
      node.style.setProperty("--colour", colour(strand));
      return node;
    });
  }));
}

// `matches` has the rows that the search found.
function drawPerson(person, matches) {
  const columns = columnsOf(person);
  const colour = (strand) => colourOf(person, strand);
  const shown = person.events.length < person.length ? `The newest ${person.events.length} of ` : "";
  const hollow = person.events.every(([, , , inWindow]) => inWindow) ? "" : " The model does not read the hollow ones now.";
  byId("name").textContent = `User ${person.user}`;
  byId("about").textContent = `${shown}${counted(person.length, "event")}, a dot for each.${hollow} Pick a column for its titles and weights.`;
  drawLanes(person, columns, matches);
  drawWeights(person, columns);
  offerMoments(person, columns);
  drawList(person, colour);
  if (byId("tree")) drawTree(person, colour);
}
