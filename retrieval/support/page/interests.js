// Drawing an answer's interests, for the report and for the service's page. Ids and titles enter as text nodes only.
"use strict";

const COLOURS = ["#2563c9", "#e8812b", "#2a9d6f", "#d1495b", "#8661c1", "#1fa5b8", "#b8962e", "#d06fb0", "#7a5c48", "#6a8d2f"];
const GROUPS = { repeat: ["Again", "#39424e"], trending: ["Trending", "#8b95a3"], popular: ["Popular items", "#8b95a3"] };

const percent = (share) => `${Math.round(100 * share)}%`;
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

// Whether each interest has about its weight's share of the list, as `follows_weights` has it in Python.
// A list that is ordered by score need not, and then no weight is shown beside its items.
function followsWeights({ interests, items }) {
  return interests.every(({ weight, budget }) => Math.abs(weight * items.length - budget) <= 1 + items.length / 20);
}

// A part is what one card shows: { name, colour, weight, behind, items }. `behind` holds titles.
function partsOf(answer) {
  const { interests, items } = answer;
  const titles = new Map(interests.flatMap((own) => own.history.map((item, place) => [item, own.history_titles[place] ?? item])));
  // `reason` names one item of the history, and a card has room for both.
  const why = ({ because, reason, interest }) =>
    because.length && !(interests[interest].kind in GROUPS) ? `because of ${because.map((own) => titles.get(own) ?? own).join("; ")}` : reason;
  const showsWeights = followsWeights(answer);
  return interests.map(({ kind, name, topic, subtopic, weight, history }, number) => ({
    name: GROUPS[kind]?.[0] ?? (name || subtopic || topic || `Interest ${number + 1}`),
    colour: GROUPS[kind]?.[1] ?? COLOURS[number % COLOURS.length],
    weight: showsWeights ? weight : undefined,
    behind: history.map((item) => titles.get(item)),
    items: items.filter((item) => item.interest === number).map((item) => ({ ...item, why: why(item) })),
  }));
}

// A bar of the parts' shares of the list, and a card for each that has items.
// `extra` may give a node to end an item's line with.
function drawInterests(node, parts, extra = () => "") {
  const listed = parts.filter((part) => part.items.length);
  const idle = parts.filter((part) => !part.items.length).map((part) => part.name);
  const shares = listed.map(({ name, colour, items }) =>
    element("span", { title: `${name}: ${items.length}`, style: `flex: ${items.length}; background: ${colour}` }));
  node.replaceChildren(
    element("div", { className: "budget", ariaHidden: "true" }, ...shares),
    element("div", { className: "interests" }, ...listed.map((part) => interestCard(part, extra))),
    idle.length ? element("p", { className: "idle" }, `No place in this list: ${idle.join("; ")}`) : "",
  );
}

function interestCard({ name, colour, weight, behind, items }, extra) {
  const weighed = weight === undefined ? "" : `weight ${percent(weight)}, `;
  const line = (item) => element(
    "li",
    { value: item.rank },
    element("span", { className: "title", title: item.item }, item.title ?? item.item),
    extra(item),
    element("small", {}, item.why),
  );
  const history = element(
    "details",
    {},
    element("summary", {}, `From ${counted(behind.length, "item")}: ${behind.join("; ")}`),
    element("ul", {}, ...behind.map((title) => element("li", {}, title))),
  );
  return element(
    "section",
    { className: "interest", style: `--colour: ${colour}` },
    element("h3", {}, element("span", {}, name), " ", element("small", {}, weighed + counted(items.length, "item"))),
    behind.length ? history : "",
    element("ol", {}, ...items.map(line)),
  );
}
