// The queue of candidates, best first, with one key for each verdict.

import { applied, backlog, finds, get, poll, send, state, tally } from "../api.js";
import { attempt, button, count, h, icon, iconButton, link, live, redraw, text, when } from "../dom.js";
import { centre, drawSearch, keep, L, map, onMap, pin, SIGNS } from "../map.js";
import { coordinates, nothingYet } from "../parts.js";
import { canUndo, remember, undo } from "../undo.js";
import { crops, showFrames } from "../views.js";

const VERDICTS = [["dismissed", "Dismiss", "D"], ["clue", "Clue", "C"], ["found", "Found", "F"], ["test-object", "Test object", "T"]];
const STATUS = { alert: "Alert", marked: "Marked", weak: "Weaker", found: "Found", clue: "Clue", dismissed: "Dismissed", "test-object": "Test object" };
const AHEAD = 3, LISTED = 40, KEPT = 30;

// `shown` is the candidate as it was when it came on screen, with its views: a verdict is on that, and no other.
// `noted` is the stored note that the box started from, so that one which came since is added to and not replaced.
let shown, noted, wanted, saving, details, drafts, note, last, tab, timer, addressed;

const draftSlot = () => `notes ${state.search.key}`;

/** A note that has no verdict yet outlasts a reload. With no `draft`, it is forgotten. */
function keepDraft(id, draft) {
  drafts[id] = draft;
  sessionStorage.setItem(draftSlot(), JSON.stringify(drafts));
}

const find = (id) => state.search.candidates.find((c) => c.id === id);
const waiting = () => state.search.candidates.filter((c) => c.status === "alert" || c.status === "marked");
const queue = () => [...waiting(), ...state.search.candidates.filter((c) => c.status === "weak")];
const judged = () => state.search.candidates.filter((c) => c.verdict);

/** One that is far down the queue has not been sent. */
const lookUp = async (id) => find(id) ?? get(`/listing/${id}`);

/** The views are built and decoded ahead, so that the next candidate comes up whole. */
async function ready(views) {
  const node = crops(views);
  await Promise.allSettled([...node.querySelectorAll("img")].map((image) => image.decode()));
  return { ...views, node };
}

function detail(c) {
  const slot = `${c.id} ${c.looks} ${c.lat}`;
  if (!details.has(slot)) {
    details.set(slot, get(`/candidates/${c.id}`).then(ready).catch((error) => (details.delete(slot), Promise.reject(error))));
    if (details.size > KEPT) details.delete(details.keys().next().value);
  }
  return details.get(slot);
}

/** Return the open candidates that follow one, passing over those that another reviewer has on screen. */
function following(c) {
  const list = c && (c.status === "weak" || !waiting().length) ? queue() : waiting(), at = list.findIndex((each) => each.id === c?.id);
  const rest = [...list.slice(at + 1), ...list.slice(0, Math.max(at, 0))], theirs = (each) => state.news.others?.includes(each.id);
  return [...rest.filter((each) => !theirs(each)), ...rest.filter(theirs)];
}

async function show(c) {
  wanted = c?.id ?? null;
  const views = c && (await detail(c).catch((error) => ((wanted = shown?.id ?? null), Promise.reject(error))));
  if (wanted !== (c?.id ?? null)) return;
  shown = c ? { ...c, ...views } : null;
  state.reviewing = c?.id;
  [note.value, noted] = drafts[c?.id] ?? [c?.note ?? "", c?.note];
  redraw();
  clearTimeout(timer);
  requestAnimationFrame(() => (timer = setTimeout(settle)));
}

/** All that can wait until the candidate is on screen. */
function settle() {
  if (document.body.dataset.page !== "review") return;
  const c = shown;
  addressed = c ? String(c.id) : undefined;
  history.replaceState(null, "", c ? `#review/${c.id}` : "#review");
  for (const next of following(c).slice(0, AHEAD)) detail(next).catch(() => {});
  if (!map.getContainer().clientWidth) return;
  if (c) centre([c.lat, c.lon], Math.max(map.getZoom(), 20));
  keep("chosen", c && [c.id, c.lat], () => L.featureGroup([pin([c.lat, c.lon], h(".ring"), { zIndexOffset: -500 }),
    L.circle(onMap([c.lat, c.lon]), { radius: c.error_m, color: "#fff", weight: 1.5, dashArray: "4 5", fill: false, interactive: false })]));
  drawSearch();
}

async function judge(kind, stay = false) {
  if (saving || !shown || shown.id !== wanted) return;
  const c = shown, words = note.value.trim(), next = following(c)[0];
  saving = true;
  try {
    const { verdict, revision, note: kept } = await send("/verdict", { candidate: c.id, kind, note: words, noted, shown: c.verdict, looks: c.looks });
    remember(verdict);
    applied(revision);
    keepDraft(c.id);
    const now = Object.assign(find(c.id) ?? c, { verdict: kind, status: kind, note: kept, reopened: false, chance: null });
    state.search.lagging = true;
    last = `${c.id} saved as ${STATUS[kind].toLowerCase()}`;
    // After a find its position is what everyone wants, so the page stays on it.
    await show(stay || kind === "found" ? now : next && find(next.id));
  } catch (error) {
    await poll();
    if (error.refused) await show(await lookUp(c.id));
    throw error;
  } finally {
    saving = false;
  }
}

async function takeBack() {
  if (saving) return;
  saving = true;
  try {
    const undone = await undo(), c = undone.kind === "marked" || !undone.candidate ? find(undone.candidate) : await lookUp(undone.candidate).catch(() => null);
    last = "";
    if (c && undone.kind !== "marked") keepDraft(c.id, [undone.note, c.note]);
    await show(c ?? following(null)[0]);
  } finally {
    saving = false;
  }
}

function step(by) {
  const list = find(shown?.id)?.verdict && tab === "done" ? judged() : queue(), at = list.findIndex((c) => c.id === shown?.id);
  const next = at < 0 ? list[0] : list[at + by];
  return next && show(next);
}

const openFrame = () => shown?.views.length && showFrames(shown.views, 0);

export function onKey({ key, repeat }) {
  const keys = { u: takeBack, p: openFrame, n: () => note.focus(), arrowleft: () => step(-1), arrowright: () => step(1) };
  for (const [kind, , letter] of VERDICTS) keys[letter.toLowerCase()] = () => judge(kind);
  const work = keys[key.toLowerCase()];
  if (work && (!repeat || key.startsWith("Arrow"))) attempt(work); // a key that is held must not judge unseen candidates
  return work;
}

function list() {
  const rows = () => {
    const all = tab === "done" ? judged() : queue(), from = Math.max(all.findIndex((c) => c.id === shown?.id) - 8, 0);
    return [all.slice(from, from + LISTED).map((c) => [c.id, c.status, c.chance, c.id === shown?.id]), from, all.length];
  };
  const tabs = () => [tab, tally("alert") + tally("marked") + tally("weak"), judged().length];
  const pick = (id) => () => (document.body.classList.remove("listing"), show(find(id)));
  return h("aside.queue",
    live(tabs, ([now, open, done]) => h(".switch", [["open", `Open ${open.toLocaleString("en")}`], ["done", `Done ${done}`]].map(([name, label]) =>
      button(label, () => (tab = name), "", { "aria-pressed": name === now })))),
    h(".entries", live(rows, ([some, from, all]) => [
      from > 0 && button(`${from} earlier`, pick((tab === "done" ? judged() : queue())[Math.max(from - LISTED + 9, 0)].id), ".entry.small"),
      some.map(([id, status, chance, current]) => button([h(`i.${status}`, SIGNS[status]), h("b", id), h("span", STATUS[status]), h("small", chance)], pick(id), ".entry", { "aria-current": current })),
      all > from + LISTED && button(`${all - from - LISTED} more`, pick((tab === "done" ? judged() : queue())[from + LISTED].id), ".entry.small"),
    ])));
}

function heading() {
  return live(() => shown && [shown.id, (find(shown.id) ?? shown).status, (find(shown.id) ?? shown).chance], (now) => now && [
    h("h1", { "data-candidate": now[0] }, `Candidate ${now[0]}`), h(`span.badge.${now[1]}`, STATUS[now[1]]),
    now[2] && h("span.chance", { title: "The chance that it is the target" }, now[2])]);
}

function whereabouts(c) {
  const sheet = link([icon("file"), h("span", "Team sheet")], `/api/exports/print?candidate=${c.id}`, c.verdict === "found" ? ".primary" : "", { target: "_blank", rel: "noopener", "aria-label": "Team sheet", title: "One page to print for a ground team" });
  return h(".where", coordinates(c.written, ` · ± ${Math.ceil(c.error_m)} m`), h(".row", button(["Whole photo", h("kbd", "P")], openFrame, ".whole"), sheet));
}

function remarks(c) {
  return h("p.small", c.status === "marked" ? `Marked by a reviewer; in ${count(c.looks, "look")}.` : `Stands out in ${c.shown_in} of ${count(c.looks, "look")}.`,
      " It is at the centre, and north is up.", c.views < c.looks && ` The clearest ${c.views} are shown.`,
      !c.matched && " Placed by the photos' tags alone.", !c.in_prior && h("b", " It lies outside the search area, so it has no probability; judge it all the same."), c.reopened && h("b", " A new alert since its verdict."));
}

function holding(share, lagging, found) {
  if (lagging) return `. Alerts held ${share} before the latest verdicts`;
  return `. Alerts hold ${share} of the probability${found.length === 1 ? `, now that candidate ${found[0]} is found` : ""}`;
}

function allDone() {
  const weaker = tally("weak");
  return h(".empty", icon("review"), h("h1", state.search.candidates.length ? "No alert is waiting" : "Nothing stands out"),
    h("p", "Hand the results to the incident map, or plan the next flight."),
    h(".row.wrap", link("Export", "#export", ".primary"), link("Plan", "#plan"), weaker > 0 && button(`Look at ${count(weaker, "weaker candidate")}`, () => show(queue()[0]))));
}

export function build() {
  [shown, wanted, saving, details, drafts, last, tab] = [null, undefined, false, new Map(), JSON.parse(sessionStorage.getItem(draftSlot()) ?? "{}"), "", "open"];
  note = text("", { placeholder: "Note, kept with the verdict", ariaLabel: "Note", maxLength: 1000, oninput: () => keepDraft(shown.id, [note.value, noted]) });
  note.onkeydown = ({ key }) => {
    if (key === "Enter" || key === "Escape") note.blur();
    if (key === "Enter" && shown.verdict) attempt(() => judge(shown.verdict, true));
  };
  const share = () => [backlog(), tally("alert") > 0 && state.search.result.unreviewed, state.search.lagging, last, finds()];
  const stage = h("section.stage",
    h("header", heading(), h(".row.steps", button("List", () => document.body.classList.toggle("listing"), ".lister"),
      iconButton("left", "Previous candidate", () => step(-1)), iconButton("right", "Next candidate", () => step(1)))),
    live(() => (shown ? [shown.id, shown.looks, shown.lat, shown.verdict] : [wanted, queue().length]),
      () => (shown ? [whereabouts(shown), h(".scroll.stack", live(() => shown && { ...shown, ...find(shown.id), looks: shown.looks, views: shown.views.length }, (c) => c && remarks(c)), shown.node)] : h(".scroll.stack", wanted === null && allDone()))),
    h("footer",
      live(share, ([left, held, lagging, saved, found]) => h("p.small.row.spread",
        h("span", left ? [h("b", left), " to review", held && holding(held, lagging, found)] : "No alert is waiting"), h("span.saved", saved))),
      h(".row", when(() => shown, note), when(() => shown?.verdict, button("Save note", () => judge(shown.verdict, true))),
        live(canUndo, (can) => button([icon("undo"), "Undo", h("kbd", "U")], takeBack, ".undo", { disabled: !can }))),
      when(() => shown, h(".verdicts", VERDICTS.map(([kind, label, letter]) => button([label, h("kbd", letter)], () => judge(kind), `.${kind}`))))));
  return [when(() => !state.search.result, nothingYet("There is nothing to review until some photos are scanned.")), when(() => state.search.result, h(".review", list(), stage))];
}

export function update(argument) {
  if (!state.search.result || saving) return;
  const entered = state.reviewing === null, asked = (entered || argument !== addressed) && Number(argument);
  if (entered) state.reviewing = undefined;
  addressed = argument;
  if (asked) attempt(async () => show(await lookUp(asked).catch((error) => (show(following(null)[0]), Promise.reject(error)))));
  else if (entered || (wanted === null && waiting().length)) attempt(() => show(following(null)[0]));
  else if (map.getContainer().clientWidth) drawSearch();
}
