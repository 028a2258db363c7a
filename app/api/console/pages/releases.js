// What is staged, what was published, and the way back.

import { call, get, getVersion, path, post } from "../api.js";
import { navigate, refresh } from "../navigation.js";
import { changeList } from "../ui/changes.js";
import { ask } from "../ui/dialog.js";
import { fill, h } from "../ui/dom.js";
import { field } from "../ui/fields.js";
import { count, label, when } from "../ui/format.js";
import { pagedList } from "../ui/lists.js";
import { empty, failure, later, notice, toast } from "../ui/states.js";
import { badge, button, card, disclosure, jsonBlock, linkButton, pageHeader } from "../ui/widgets.js";

const NOTE = { path: "note", label: "Note (optional)", example: "Why, for the history" };

export async function releasesPage({ me, query, signal }) {
  // A team rolls back one of its backends at a time.
  const part = { backend: query.get("backend") ?? me.backends?.[0] };
  const read = (cursor) => getVersion("releases", { query: { ...part, limit: 25, cursor }, signal });
  const load = async (cursor) => (await read(cursor)).body;
  const [staged, { body: history, etag }] = await Promise.all([getVersion("releases/staged", { signal }), read()]);
  const releases = history.items.length
    ? pagedList(history, load, (release) => releaseRow(release, part, etag, release === history.items[0]))
    : empty("releases", "No releases yet", "Every published change to the catalog makes one.");
  return h(
    "div.page",
    pageHeader("Releases", { about: "Every change to backends, tools and agents, and the way back to any of them." }),
    stagedCard(staged),
    card("History", releases, me.backends ? backendPicker(me.backends, part.backend) : part.backend),
  );
}

function backendPicker(options, chosen) {
  const { element, control } = field({ label: "Backend", type: "choice", options }, chosen);
  control.addEventListener("change", () => navigate(path`#/releases?backend=${control.value}`));
  return element;
}

function done(message) {
  toast(message);
  refresh();
}

function stagedCard({ body: { changes }, etag }) {
  if (!changes.length) {
    const text = "Nothing is staged. Choose “Stage” in a form to hold changes here, and publish them together.";
    return card("Staged changes", h("p.padded.muted", text));
  }
  const all = count(changes.length, "staged change");
  const run = (body) => post("releases", body, { etag }).then(() => done(`Published ${all}.`));
  const publish = () =>
    ask({
      title: `Publish ${all}?`,
      body: h("p.muted", "They take effect together, at once, on every replica."),
      fields: [NOTE],
      actions: [{ text: "Publish", style: "primary", run }],
    });
  return card("Staged changes", changeList(changes, stagedExtras), [
    button("Discard all", () => discard("all staged changes", "releases/staged")),
    button("Publish", publish, "primary"),
  ]);
}

function stagedExtras({ kind, name, action, outdated, by, at }) {
  return {
    badges: [outdated && badge("outdated"), h("span.aside", by, " · ", when(at))],
    actions: [
      action !== "deleted" && linkButton("Edit", path`#/${kind}s/${name}?staged`),
      button("Discard", () => discard(`the staged change to ${name}`, path`releases/staged/${kind}s/${name}`)),
    ],
  };
}

function discard(what, address) {
  const run = () => call("DELETE", address).then(() => done(`Discarded ${what}.`));
  ask({
    title: `Discard ${what}?`,
    body: h("p.muted", "What is published stays as it is. This cannot be undone."),
    actions: [{ text: "Discard", style: "danger", run }],
  });
}

function releaseRow(release, part, etag, isLatest) {
  const summary = [
    h("span.number", `#${release.number}`),
    h("span.what", h("strong", headline(release.summary)), release.note && h("span.muted", release.note)),
    isLatest && badge("current"),
    h("span.aside", release.by, " · ", when(release.at)),
  ];
  return disclosure(summary, () => {
    const problem = h("div.problem");
    const rollBack = () => confirmRollback(release, part, etag).catch((error) => fill(problem, refusal(error)));
    const details = get(`releases/${release.number}`, { query: part });
    return [
      h("div.actions", !isLatest && button("Roll back to this release", rollBack), h("code.aside", release.id)),
      problem,
      later(details.then(({ changes }) => h("div.card", changeList(changes)))),
    ];
  });
}

function headline({ changes, ...counts }) {
  const [{ action, kind, name }] = changes;
  if (changes.length === 1) return `${label(action)} ${kind} ${name}`;
  const made = ["created", "replaced", "deleted"].filter((each) => counts[each]);
  return label(made.map((each) => `${each} ${count(counts[each], "definition")}`).join(", "));
}

function refusal(error) {
  return h("div.stack", failure(error, error.remedy), error.definition && jsonBlock(error.definition, "Definition"));
}

function explain(error) {
  if (error.status === 412) {
    error.message = "Something was published after you opened this page, so nothing was rolled back.";
    error.remedy = button("Reload", refresh);
  }
  throw error;
}

async function confirmRollback({ number }, part, etag) {
  const activate = (body, dry_run) =>
    post(`releases/${number}/activate`, body, { query: { ...part, dry_run }, etag }).catch(explain);
  const { changes } = await activate({}, true);
  const run = (body) => activate(body, false).then(() => done(`Rolled back to release #${number}.`));
  ask({
    title: `Roll ${part.backend ?? "everything"} back to release #${number}?`,
    body: changes.length
      ? [h("p.muted", `This publishes ${count(changes.length, "change")} at once.`), h("div.card", changeList(changes))]
      : notice("info", "The definitions are already as they were in that release."),
    fields: changes.length ? [NOTE] : [],
    actions: changes.length ? [{ text: "Roll back", style: "danger", run }] : [],
  });
}
