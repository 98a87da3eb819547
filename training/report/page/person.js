// One user of the sample. Ids and titles enter the page as text nodes only.
"use strict";

const OTHERS = "#b6bec9";
const ASIDES = "#8f1d2c";
const DAY = 86_400_000;

const titleOf = (row) => content.sample.items[row][1] ?? content.sample.items[row][0];

function colourOf(person, strand) {
  return byId("tree") && strand === person.strands.length - 1 ? OTHERS : COLOURS[strand % COLOURS.length];
}

// An event is { row, time, type, strand, inWindow }. An aside, such as a return, has the strand after the last.
function eventsOf({ events, asides, strands }) {
  return {
    events: events.map(([row, time, strand, inWindow, type]) => ({ row, time, type, strand, inWindow })),
    asides: asides.map(({ item, time, type }) => ({ row: item, time, type, strand: strands.length, inWindow: false })),
  };
}

const nameOf = ({ row, type }) => (type && type !== "like" ? `${titleOf(row)} (${type})` : titleOf(row));

// A column holds the events since the moment before it. Each gets `when`: its date, or without times its number.
function columnsOf(person) {
  const { events, asides } = eventsOf(person);
  const isBrief = events.at(-1).time - events[0].time < 3 * DAY;
  const dateOf = (time) => new Date(time).toISOString().slice(0, isBrief ? 16 : 10).replace("T", " ");
  const skipped = person.length - events.length;
  events.forEach((event, place) => {
    event.when = event.time === null ? `event ${(skipped + place + 1).toLocaleString("en")}` : dateOf(event.time);
  });
  const columns = person.moments.map((end, number) => events.slice(number ? person.moments[number - 1] + 1 : 0, end + 1));
  const ends = columns.map((column) => column.at(-1));
  for (const aside of asides) {
    aside.when = aside.time === null ? "At some time" : dateOf(aside.time);
    const place = aside.time === null ? -1 : ends.findIndex(({ time }) => aside.time <= time);
    columns.at(place).push(aside);
  }
  if (events[0].time !== null) columns.forEach((column) => column.sort((one, other) => one.time - other.time));
  return columns.map((column, number) => ({ events: column, label: ends[number].when }));
}

function drawLanes(person, columns, matches) {
  const lanes = person.strands.map(({ name }, strand) => ({ name, colour: colourOf(person, strand) }));
  if (person.asides.length) lanes.push({ name: "Returned or rejected", colour: ASIDES });
  const tracks = lanes.map(() => element("div", { className: "track", ariaHidden: "true" }));
  columns.forEach(({ events }, number) => events.forEach((event, place) => {
    const left = (100 * (number + (place + 0.5) / events.length)) / columns.length;
    const dot = element("i", { title: `${event.when}: ${nameOf(event)}`, style: `left: ${left}%` });
    dot.classList.toggle("unread", !event.inWindow);
    dot.classList.toggle("match", matches.has(event.row));
    tracks[event.strand].append(dot);
  }));
  byId("lanes").replaceChildren(...lanes.map(({ name, colour }, strand) => element(
    "div",
    { className: "lane", style: `--colour: ${colour}` },
    element("span", {}, name), " ", strand < person.strands.length ? element("small", {}) : "", tracks[strand],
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
  byId("axis").replaceChildren(element("span", {}, columns[0].events[0].when), element("span", {}, `${columns.at(-1).label} (now)`));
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
    const lines = [...Map.groupBy(events, ({ when }) => when)].map(([when, atOnce]) =>
      element("p", {}, element("strong", {}, `${when}: `), atOnce.map(nameOf).join("; ")));
    byId("then").replaceChildren(...lines);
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
