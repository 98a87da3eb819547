// What a visitor has picked: { user, items, rules }. It lives in the address, so reload, Back and a link all keep it.
// It stands after the #, which a browser sends to no server.
"use strict";

const SIGNS = ["=", "!=", "<", "<=", ">", ">="];

// A rule is { name, sign, value, by }. It is a boost if it has `by`, and otherwise a filter.
function ruleOf(text) {
  try {
    const [name, sign, value, by] = JSON.parse(text);
    return SIGNS.includes(sign) ? [{ name: String(name), sign, value: String(value), by }] : [];
  } catch {
    return []; // The link was cut short.
  }
}

function readPicks() {
  const fields = new URLSearchParams(location.hash.slice(1));
  return { user: fields.get("user") ?? "", items: fields.getAll("item"), rules: fields.getAll("rule").flatMap(ruleOf) };
}

function addressOf({ user, items, rules }) {
  const fields = new URLSearchParams(user ? { user } : {});
  for (const item of items) fields.append("item", item);
  for (const { name, sign, value, by } of rules) {
    fields.append("rule", JSON.stringify(by ? [name, sign, value, by] : [name, sign, value]));
  }
  return `#${fields}`;
}

// Several values after = or != make a list: any of them, or none of them.
const takesList = ({ sign }) => sign === "=" || sign === "!=";

// A later rule takes the place of one that says the same, or that sets the same bound.
function replaces(rule, earlier) {
  const isAlike = Boolean(rule.by) === Boolean(earlier.by) && rule.name === earlier.name && rule.sign === earlier.sign;
  return isAlike && (!takesList(rule) || rule.value === earlier.value);
}

function filterOf(rules) {
  const filter = Object.create(null);
  for (const rule of rules) {
    const { name, sign, value } = rule;
    filter[name] ??= {};
    if (takesList(rule)) {
      filter[name][sign] ??= [];
      filter[name][sign].push(value);
    } else {
      filter[name][sign] = value;
    }
  }
  return filter;
}

// What `rows` and `recommend` are both asked.
function queryOf({ user, items, rules }) {
  const filters = rules.filter((rule) => !rule.by);
  const boosts = rules.filter((rule) => rule.by);
  const query = {};
  if (user.trim()) query.user = user.trim();
  if (items.length) query.history = items;
  if (filters.length) query.filter = filterOf(filters);
  if (boosts.length) query.boost = boosts.map((rule) => ({ filter: filterOf([rule]), by: rule.by }));
  return query;
}
