// The page to try the service. It calls only the public routes, and keeps the key in its field alone.
"use strict";

const byId = (id) => document.getElementById(id);
const titles = new Map(); // Of the picked items, by id.
const underWay = new Map();

// Of the calls in one lane, only the latest gives its reply, so that a slow one cannot draw over it.
async function call(route, body, lane = route) {
  underWay.get(lane)?.abort();
  underWay.set(lane, new AbortController());
  const { signal } = underWay.get(lane);
  const key = byId("key").value.trim();
  const headers = { "Content-Type": "application/json" };
  if (key) headers.Authorization = `Bearer ${key}`;
  try {
    const reply = await fetch(`v1/${route}`, { method: "POST", headers, body: JSON.stringify(body), signal });
    const content = await reply.json();
    byId("unlock").hidden = reply.status !== 401;
    if (reply.status === 401) return { error: key ? "The key is wrong." : "Enter the read key above." };
    return content;
  } catch (error) {
    return signal.aborted ? null : { error: `The service could not be asked: ${error.message}` };
  }
}

function change(changed, { isNewStep = true } = {}) {
  const address = addressOf({ ...readPicks(), ...changed });
  if (isNewStep) history.pushState(null, "", address);
  else history.replaceState(null, "", address);
  showPicks();
}

function pick({ item, title }) {
  titles.set(item, title ?? item);
  change({ items: [...readPicks().items.filter((other) => other !== item), item] });
}

// A whole id is one step for Back, however many keys it took.
function typeUser() {
  change({ user: byId("user").value }, { isNewStep: !history.state?.isTyping });
  history.replaceState({ isTyping: true }, "");
}

async function search() {
  const text = byId("search").value;
  const reply = await call("search", { text, k: 6 });
  if (!reply) return;
  const { items = [], error } = reply;
  const outcome = items.length ? "" : "No title has these words.";
  byId("found").textContent = error ?? (text.trim() ? outcome : "The most popular:");
  byId("matches").replaceChildren(...items.map(matchButton));
}

function matchButton(item) {
  const attributes = Object.entries(item.attributes).map(([name, value]) => `${name}: ${value}`);
  return element(
    "button",
    { type: "button", onclick: () => pick(item) },
    element("span", {}, item.title ?? item.item),
    element("small", {}, attributes.join(" · ")),
  );
}

const offered = (list) => [...byId(list).options].map((option) => option.value);

function offer(list, values = []) {
  byId(list).replaceChildren(...values.map((value) => element("option", { value })));
}

async function offerAttributes() {
  const reply = await call("attributes", {}, "names");
  if (reply) offer("attributes", reply.attributes);
}

async function offerValues() {
  const attribute = typedIn("attribute", "attributes");
  if (!offered("attributes").includes(attribute)) return offer("values");
  const reply = await call("attributes", { attribute, text: byId("value").value.slice(0, 200) });
  if (reply) offer("values", reply.values);
}

// What a field holds, spelled as its list has it.
function typedIn(field, list) {
  const text = byId(field).value.trim();
  if (offered(list).includes(text)) return text;
  return offered(list).find((value) => value.toLowerCase() === text.toLowerCase()) ?? text;
}

function addRule(event) {
  event.preventDefault();
  const rule = { name: typedIn("attribute", "attributes"), sign: byId("sign").value, value: typedIn("value", "values") };
  if (event.submitter.value === "boost") rule.by = byId("by").valueAsNumber;
  change({ rules: [...readPicks().rules.filter((earlier) => !replaces(rule, earlier)), rule] });
}

function showChips({ items, rules }) {
  const chip = (text, changed) =>
    element("button", { type: "button", ariaLabel: `Remove ${text}`, onclick: () => change(changed) }, `${text} ×`);
  const itemChip = (item) => chip(titles.get(item) ?? item, { items: items.filter((other) => other !== item) });
  const ruleChip = (rule) => {
    const effect = rule.by ? `Boost by ${rule.by}:` : "Only";
    return chip(`${effect} ${rule.name} ${rule.sign} ${rule.value}`, { rules: rules.filter((other) => other !== rule) });
  };
  byId("picked").replaceChildren(...items.map(itemChip));
  byId("rules").replaceChildren(...rules.map(ruleChip));
}

// A link holds only the items' ids.
async function findTitles(items) {
  for (const item of items.filter((id) => !titles.has(id))) {
    const reply = await call("search", { text: item, k: 1 }, "titles");
    if (!reply?.items) return;
    const [match] = reply.items;
    titles.set(item, match?.item === item ? (match.title ?? item) : item);
    showChips(readPicks());
  }
}

function showRequest(body) {
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const lines = [`curl ${quoted(new URL("v1/recommend", location).href)}`];
  if (byId("key").value) lines.push('-H "Authorization: Bearer $POLYREC_READ_KEY"');
  lines.push(`-H 'Content-Type: application/json' -d ${quoted(JSON.stringify(body))}`);
  byId("curl").textContent = lines.join(" \\\n  ");
  byId("copy").textContent = "Copy as curl";
}

// An error stands beside the field that caused it, which then need not be named.
function showError({ error = "", field = "" }) {
  const beside = { filter: "rule-error", boost: "rule-error", user: "user-error" }[field.split(/[.[]/)[0]];
  const problem = error.split(`\`${field}\`: `).at(-1);
  const messages = beside ? { [beside]: `This cannot be used: ${problem}` } : { error };
  for (const id of ["error", "rule-error", "user-error"]) {
    Object.assign(byId(id), { hidden: !messages[id], textContent: messages[id] ?? "" });
  }
}

function addButton(item) {
  const ariaLabel = `Add ${item.title ?? item.item} to the history`;
  return element("button", { className: "add", ariaLabel, onclick: () => pick(item) }, "+");
}

function shelf({ heading, items }) {
  const card = (item) =>
    element("li", {}, element("span", { title: item.item }, item.title ?? item.item), addButton(item), element("small", {}, item.reason));
  return element("section", { className: "shelf" }, element("h3", {}, heading), element("ol", {}, ...items.map(card)));
}

async function showHomePage(query) {
  byId("home").ariaBusy = "true";
  const page = await call("rows", query);
  if (!page) return;
  const nothing = page.error ? "There is no page until that is mended." : "Too few items are left to fill a row.";
  byId("home").replaceChildren(...(page.rows?.length ? page.rows.map(shelf) : [element("p", { className: "aside" }, nothing)]));
  byId("home").ariaBusy = "false";
}

async function showList(query) {
  showRequest(query);
  byId("answer").ariaBusy = "true";
  const answer = await call("recommend", query);
  if (!answer) return;
  showError(answer);
  byId("notes").textContent = answer.notes?.join(" ") ?? "";
  if (answer.error) byId("answer").replaceChildren();
  else drawInterests(byId("answer"), partsOf(answer), addButton);
  byId("answer").ariaBusy = "false";
}

function showPicks() {
  const picks = readPicks();
  byId("user").value = picks.user;
  showChips(picks);
  findTitles(picks.items);
  showHomePage(queryOf(picks));
  showList({ ...queryOf(picks), k: 20 });
}

// Without HTTPS or localhost there is no clipboard, and a browser may refuse it. The text is then left selected.
async function copy() {
  getSelection().selectAllChildren(byId("curl"));
  const copied = await navigator.clipboard?.writeText(byId("curl").textContent).then(() => true, () => false);
  byId("copy").textContent = copied ? "Copied" : "Selected: now copy it";
}

function start() {
  search();
  offerAttributes();
  showPicks();
}

byId("search").oninput = search;
byId("user").oninput = typeUser;
byId("attribute").oninput = offerValues;
byId("value").oninput = offerValues;
byId("rule").onsubmit = addRule;
// Enter would press the form's first button, which filters.
byId("by").onkeydown = (event) => {
  if (event.key !== "Enter") return;
  event.preventDefault();
  byId("boost").click();
};
byId("copy").onclick = copy;
byId("unlock").onsubmit = (event) => {
  event.preventDefault();
  start();
};
window.onpopstate = showPicks;
start();
