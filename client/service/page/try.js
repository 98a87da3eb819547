// The page to try the service. It calls only the public routes, and keeps the key in its field alone.
"use strict";

const byId = (id) => document.getElementById(id);
const titles = new Map(); // The titles of the picked items, by id.
const underWay = new Map(); // For each lane, the controller that can abort its latest call.

// Of the calls in one lane, only the latest gives its reply, so that a slow one cannot draw over it.
async function call(route, body, lane = route) {
  underWay.get(lane)?.abort();
  const controller = new AbortController();
  underWay.set(lane, controller);
  const { signal } = controller;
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
  const otherItems = readPicks().items.filter((other) => other !== item);
  change({ items: [...otherItems, item] });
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
  byId("found").textContent = error ?? searchCaption(text, items);
  byId("matches").replaceChildren(...items.map(matchButton));
}

function searchCaption(text, items) {
  if (!text.trim()) return "The most popular:";
  return items.length ? "" : "No title has these words.";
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
  const keptRules = readPicks().rules.filter((earlier) => !replaces(rule, earlier));
  change({ rules: [...keptRules, rule] });
}

// A button that shows one pick. To press it leaves the picks that remain.
function chip(text, remaining) {
  const onclick = () => change(remaining);
  return element("button", { type: "button", ariaLabel: `Remove ${text}`, onclick }, `${text} ×`);
}

function showChips({ items, rules }) {
  const itemChip = (item) => {
    const otherItems = items.filter((other) => other !== item);
    return chip(titles.get(item) ?? item, { items: otherItems });
  };
  const ruleChip = (rule) => {
    const effect = rule.by ? `Boost by ${rule.by}:` : "Only";
    const otherRules = rules.filter((other) => other !== rule);
    return chip(`${effect} ${rule.name} ${rule.sign} ${rule.value}`, { rules: otherRules });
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
    const title = match?.item === item ? match.title : null;
    titles.set(item, title ?? item);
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

const ERROR_PLACES = { filter: "rule-error", boost: "rule-error", user: "user-error" };

// An error stands beside the field that caused it, which then need not be named.
function showError({ error = "", field = "" }) {
  const [option] = field.split(/[.[]/); // A field may be a path, such as boost[0].by.
  const beside = ERROR_PLACES[option];
  const problem = error.split(`\`${field}\`: `).at(-1);
  const messages = beside ? { [beside]: `This cannot be used: ${problem}` } : { error };
  for (const id of ["error", "rule-error", "user-error"]) {
    byId(id).hidden = !messages[id];
    byId(id).textContent = messages[id] ?? "";
  }
}

function addButton(item) {
  const ariaLabel = `Add ${item.title ?? item.item} to the history`;
  return element("button", { className: "add", ariaLabel, onclick: () => pick(item) }, "+");
}

function card(item) {
  const title = element("span", { title: item.item }, item.title ?? item.item);
  const reason = element("small", {}, item.reason);
  return element("li", {}, title, addButton(item), reason);
}

function shelf({ heading, items }) {
  const cards = element("ol", {}, ...items.map(card));
  return element("section", { className: "shelf" }, element("h3", {}, heading), cards);
}

async function showHomePage(query) {
  byId("home").ariaBusy = "true";
  const page = await call("rows", query);
  if (!page) return;
  if (page.rows?.length) {
    byId("home").replaceChildren(...page.rows.map(shelf));
  } else {
    const why = page.error ? "There is no page until that is mended." : "Too few items are left to fill a row.";
    byId("home").replaceChildren(element("p", { className: "aside" }, why));
  }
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
  try {
    await navigator.clipboard.writeText(byId("curl").textContent);
    byId("copy").textContent = "Copied";
  } catch {
    byId("copy").textContent = "Selected: now copy it";
  }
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
