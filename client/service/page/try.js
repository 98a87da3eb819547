// The page to try the service. It calls only the public routes, and keeps the key in its field alone.
"use strict";

const byId = (id) => document.getElementById(id);
const picked = new Map(); // Titles by id, oldest first.
const rules = new Set();
const attributes = new Map(); // The values that searches have shown, by name.
const underWay = new Map();

// Only the latest call of a route gives its reply, so that a slow one cannot draw over it.
async function call(route, body) {
  underWay.get(route)?.abort();
  const { signal } = underWay.set(route, new AbortController()).get(route);
  const key = byId("key").value.trim();
  try {
    const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
    const reply = await fetch(`v1/${route}`, { method: "POST", headers, body: JSON.stringify(body), signal });
    const content = await reply.json();
    byId("unlock").hidden = reply.status !== 401;
    if (reply.status === 401) return { error: key ? "The key is wrong." : "Enter the read key above." };
    return content;
  } catch (error) {
    return signal.aborted ? null : { error: `The service could not be asked: ${error.message}` };
  }
}

async function search() {
  const text = byId("search").value;
  const reply = await call("search", { text, k: 6 });
  if (!reply) return;
  const { items = [], error } = reply;
  byId("found").textContent = error ?? (!text.trim() ? "The most popular:" : items.length ? "" : "No title has these words.");
  byId("matches").replaceChildren(...items.map((item) =>
    element("button", { type: "button", onclick: () => pick(item) },
      element("span", {}, item.title ?? item.item),
      element("small", {}, Object.entries(item.attributes).map((pair) => pair.join(": ")).join(" · ")))));
  for (const [name, text] of items.flatMap((item) => Object.entries(item.attributes))) {
    attributes.set(name, new Set([...(attributes.get(name) ?? []), ...text.split("|")]));
  }
  suggest();
}

function suggest() {
  const options = (values) => [...values].sort().map((value) => element("option", { value }));
  byId("attributes").replaceChildren(...options(attributes.keys()));
  byId("values").replaceChildren(...options(attributes.get(byId("attribute").value) ?? []));
}

function pick({ item, title }) {
  picked.delete(item);
  picked.set(item, title ?? item);
  recommend();
}

function addRule(event) {
  event.preventDefault();
  const [name, sign, value] = ["attribute", "sign", "value"].map((id) => byId(id).value.trim());
  const kind = event.submitter.value;
  const listed = ["=", "!="].includes(sign);
  for (const old of rules) {
    if (old.kind === kind && old.name === name && old.sign === sign && (!listed || old.value === value)) rules.delete(old);
  }
  rules.add({ kind, name, sign, value, listed, by: byId("by").valueAsNumber });
  recommend();
}

// Several values after = or != make a list: any of them, or none of them.
function filterOf(conditions) {
  const filter = Object.create(null);
  for (const { name, sign, value, listed } of conditions) {
    filter[name] ??= {};
    filter[name][sign] = listed ? [...(filter[name][sign] ?? []), value] : value;
  }
  return filter;
}

function query() {
  const user = byId("user").value.trim();
  const [only, boosted] = ["filter", "boost"].map((kind) => [...rules].filter((rule) => rule.kind === kind));
  return {
    ...(user && { user }),
    ...(picked.size && { history: [...picked.keys()] }),
    k: 20,
    ...(only.length && { filter: filterOf(only) }),
    ...(boosted.length && { boost: boosted.map((rule) => ({ filter: filterOf([rule]), by: rule.by })) }),
  };
}

function showRequest(body) {
  const chip = (text, remove) =>
    element("button", { type: "button", ariaLabel: `Remove ${text}`, onclick: () => (remove(), recommend()) }, `${text} ×`);
  byId("picked").replaceChildren(...[...picked].map(([item, title]) => chip(title, () => picked.delete(item))));
  byId("rules").replaceChildren(...[...rules].map((rule) =>
    chip(`${rule.kind === "boost" ? `Boost by ${rule.by}:` : "Only"} ${rule.name} ${rule.sign} ${rule.value}`, () => rules.delete(rule))));
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  byId("curl").textContent = [
    `curl ${quoted(new URL("v1/recommend", location).href)}`,
    ...(byId("key").value ? ['-H "Authorization: Bearer $POLYREC_READ_KEY"'] : []),
    `-H 'Content-Type: application/json' -d ${quoted(JSON.stringify(body))}`,
  ].join(" \\\n  ");
  byId("copy").textContent = "Copy as curl";
}

async function recommend() {
  const body = query();
  showRequest(body);
  byId("answer").ariaBusy = "true";
  const answer = await call("recommend", body);
  if (!answer) return;
  const adder = (item) =>
    element("button", { className: "add", ariaLabel: `Add ${item.title ?? item.item} to the history`, onclick: () => pick(item) }, "+");
  Object.assign(byId("error"), { hidden: !answer.error, textContent: answer.error ?? "" });
  byId("notes").textContent = answer.notes?.join(" ") ?? "";
  if (answer.error) byId("answer").replaceChildren();
  else drawInterests(byId("answer"), partsOf(answer), adder);
  byId("answer").ariaBusy = "false";
}

// Without HTTPS or localhost there is no clipboard, and a browser may refuse it. The text is then left selected.
async function copy() {
  getSelection().selectAllChildren(byId("curl"));
  const copied = await navigator.clipboard?.writeText(byId("curl").textContent).then(() => true, () => false);
  byId("copy").textContent = copied ? "Copied" : "Selected: now copy it";
}

byId("search").oninput = search;
byId("user").oninput = recommend;
byId("attribute").oninput = suggest;
byId("rule").onsubmit = addRule;
// Enter would press the form's first button, which filters.
byId("by").onkeydown = (event) => {
  if (event.key !== "Enter") return;
  event.preventDefault();
  byId("boost").click();
};
byId("copy").onclick = copy;
byId("unlock").onsubmit = (event) => (event.preventDefault(), search(), recommend());
search();
recommend();
