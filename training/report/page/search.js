// Finding users of the sample: by their id, or by the id or title of any item that they had.
"use strict";

// Without accents, and of the same length, so that a match's place is also its place in the title.
const unaccented = (text) => text.replace(/[\u00c0-\u024f\u1e00-\u1eff]/g, (letter) => letter.normalize("NFD")[0]);

const wordsOf = (text) => unaccented(text).match(/[\p{L}\p{M}\p{N}]+/gu) ?? [];

// A title must hold every word, in any order, as in "Matrix, The". A word may be cut short, and a number may not.
// A mark may stand between two letters, so that "spiderman" finds "Spider-Man".
function patternsOf(text) {
  return wordsOf(text).map((word) => {
    const loose = word.replace(/(?<=\p{L})(?=\p{L})/gu, "[^\\p{L}\\p{N} ]?");
    return new RegExp(`(?<![a-z\\d])${loose}${/\d$/.test(word) ? "(?!\\d)" : ""}`, "giu");
  });
}

// A title without its year, its article and its punctuation.
function bare(title) {
  const name = title.replace(/ \(.*/s, "").replace(/^(the|an?) |, (the|an?)$/i, "");
  return wordsOf(name).join("").toLowerCase();
}

// The title as nodes, with the words marked.
function marked(title, patterns) {
  const any = new RegExp(patterns.map(({ source }) => source).join("|"), "giu");
  const nodes = [];
  let end = 0;
  for (const { 0: word, index } of unaccented(title).matchAll(any)) {
    nodes.push(title.slice(end, index), element("mark", {}, title.slice(index, (end = index + word.length))));
  }
  return [...nodes, title.slice(end)];
}

// For each matching row, what makes its marked name.
function matchingItems(text) {
  const patterns = patternsOf(text);
  const matches = new Map();
  for (const [row, [id, title]] of Object.entries(content.sample.items)) {
    const name = (title ?? id).normalize();
    if (id.toLowerCase() === text.toLowerCase()) {
      matches.set(Number(row), () => ["item ", element("mark", {}, id), title ? `, ${title}` : ""]);
    } else if (patterns.length && patterns.every((pattern) => unaccented(name).search(pattern) >= 0)) {
      matches.set(Number(row), () => marked(name, patterns));
    }
  }
  return matches;
}

// The user's matching items, with any that has the very title first.
function matchesOf(person, matches, text) {
  const isExact = (row) => bare(titleOf(row)) === bare(text);
  const had = person.had.filter((row) => matches.has(row));
  return { person, had: had.sort((one, other) => isExact(other) - isExact(one)), isExact: had.some(isExact) };
}

// Radio buttons are one stop for Tab, and the arrow keys move among them.
function choiceOf({ person, had }, matches, isNamed) {
  const open = () => {
    byId("person").hidden = false;
    byId("matches").replaceChildren(...had.map((row) => element("li", {}, "Had ", ...matches.get(row)())));
    drawPerson(person, matches);
    history.replaceState(null, "", `?${new URLSearchParams({ user: person.user })}${location.hash}`);
  };
  const more = had.length > 1 ? ` and ${had.length - 1} more` : "";
  return element(
    "label",
    {},
    element("input", { type: "radio", name: "user", value: person.user, onchange: open }),
    element(isNamed ? "mark" : "span", { className: "user" }, person.user),
    element("small", {}, counted(person.length, "event")),
    had.length ? element("small", { className: "had" }, ...matches.get(had[0])(), more) : "",
  );
}

// It lists those who match the search field, and opens the `wanted` user if it can, or else the first.
function search(wanted) {
  const text = byId("search").value.trim().normalize();
  const id = text.replace(/^user\s+/i, "");
  const matches = text ? matchingItems(text) : new Map();
  const everyone = content.sample.people.map((person) => matchesOf(person, matches, text));
  const idOf = ({ person }) => person.user.toLowerCase();
  const named = everyone.filter((one) => [text.toLowerCase(), id.toLowerCase()].includes(idOf(one)));
  const unnamed = everyone.filter((one) => !named.includes(one));
  const byItem = unnamed.filter(({ had }) => had.length).sort((one, other) => other.isExact - one.isExact);
  const byPart = unnamed.filter((one) => !one.had.length && idOf(one).includes(id.toLowerCase()));
  const listed = [...named, ...byItem, ...byPart];

  // A number is most likely a user's id, and nobody else is opened in that user's place.
  const isAbsent = !named.length && (!listed.length || /^\d+$/.test(id));
  const noun = named.length ? "other user" : "user";
  const sentences = [];
  if (named.length) sentences.push(`User ${named[0].person.user} is in the sample.`);
  if (isAbsent) sentences.push(`${listed.length ? `User ${id}` : text} is not in the sample.`);
  if (byItem.length) sentences.push(`${counted(byItem.length, noun)} had a matching item.`);
  if (byPart.length) sentences.push(`It is part of the id of ${counted(byPart.length, noun)}.`);
  byId("found").textContent = text ? sentences.join(" ") : counted(everyone.length, "user");
  byId("people").replaceChildren(...listed.map((one) => choiceOf(one, matches, named.includes(one))));
  byId("person").hidden = true;
  const choices = [...byId("people").querySelectorAll("input")];
  if (!isAbsent) (choices.find(({ value }) => value === wanted) ?? choices[0]).click();
}

if (content.sample) {
  const wanted = new URLSearchParams(location.search).get("user");
  // A link to a user whom this report lacks says so, and opens nobody else.
  if (wanted && !content.sample.people.some(({ user }) => user === wanted)) byId("search").value = wanted;
  byId("search").oninput = () => search();
  search(wanted);
}
