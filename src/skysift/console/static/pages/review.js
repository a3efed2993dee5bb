// The candidate that the console has handed to this reviewer, with one key for each verdict; or a contact sheet of many.

import { backlog, finds, get, PAGE, poll, send, state, tally } from "../api.js";
import { attempt, button, count, h, icon, iconButton, link, live, redraw, sheet, toast, when } from "../dom.js";
import { focusTile } from "../focus.js";
import { command, exportLink, flush, kept, undo, undoable, unsaved } from "../log.js";
import { centre, drawSearch, keep, L, map, onMap, pin, SIGNS } from "../map.js";
import { coordinates, nothingYet } from "../parts.js";
import { crops, showFrames } from "../views.js";
import { clothingButton } from "./clothing.js";
import * as contactSheet from "./contact_sheet.js";

const VERDICTS = [["dismissed", "Dismiss", "D"], ["clue", "Clue", "C"], ["found", "Found", "F"], ["test-object", "Test object", "T"]];
const STATUS = { alert: "Alert", marked: "Marked", weak: "Weaker", found: "Found", clue: "Clue", dismissed: "Dismissed", "test-object": "Test object" };
const LISTED = 40, KEPT = 30, PATIENCE_MS = 15000;
const GLANCE_MS = 300; // a press that comes sooner after a verdict brought up a candidate was meant for the one before
const TYPING_MS = 1000; // the longest pause within typed words

// `shown` is the candidate as it was when it came on screen, with its views: a verdict is on that, and no other.
// It is null while none is free, and undefined until the console has answered.
let shown, ahead, moving, saving, details, note, last, tab, timer, addressed, advancedAt, pressedAt, turn = 0;

// By candidate, each note that is typed and not yet stored, with the stored text that it started from.
const drafts = kept(sessionStorage, "drafts", {}), sentNotes = new Set();

// While a reviewer works by contact sheets: whether those hold weaker candidates, and the picks that are yet to be opened.
const glancing = kept(sessionStorage, "glancing", null);

const find = (id) => state.search.candidates.find((c) => c.id === id);
const latest = () => find(shown.id) ?? shown;
const waiting = () => state.search.candidates.filter((c) => c.status === "alert" || c.status === "marked");
const queue = () => [...waiting(), ...state.search.candidates.filter((c) => c.status === "weak")];
const judged = () => state.search.candidates.filter((c) => c.verdict);
const isTheirs = (c) => state.news.others?.includes(c.id);
const onPage = () => document.body.dataset.page === "review";

/** The views are built and decoded ahead, so that the next candidate comes up whole. */
async function ready(views, id) {
  const node = crops(views);
  await Promise.allSettled([...node.querySelectorAll("img")].map((image) => image.decode()));
  const focus = views.integrated ? focusTile(id) : null;
  if (focus) node.prepend(focus);
  return { ...views, node, focus };
}

function detail(c) {
  const slot = `${c.id} ${c.looks} ${c.lat} ${c.mark}`;
  if (!details.has(slot)) {
    details.set(slot, get(`/candidates/${c.id}`, {}, { signal: AbortSignal.timeout(PATIENCE_MS) }).then((views) => ready(views, c.id)).catch((error) => (details.delete(slot), Promise.reject(error))));
    if (details.size > KEPT) details.delete(details.keys().next().value);
  }
  return details.get(slot);
}

/** Ask the console for a candidate, and show it. `move` is "onward", "next", "previous" or "here".
 * Onward from a contact sheet come its picks, and then the next sheet, which begins with the candidates in `first`. */
async function go(move, start = shown?.id, first = []) {
  const mine = ++turn;
  saveNotes();
  moving = true;
  try {
    if (move === "onward") await flush(); // a candidate is let go only once its verdict is stored
    const { weak, picks: all = [] } = glancing.read() ?? {}, picks = all.filter((id) => find(id) && !find(id).verdict && (move !== "onward" || id !== start));
    if (glancing.read()) glancing.write({ weak, picks });
    if (move === "onward" && picks.length) [move, start] = ["here", picks[0]];
    else if (move === "onward" && glancing.read()) {
      if (!onPage()) return;
      const tiles = await contactSheet.ask(weak, first);
      if (mine !== turn) return;
      if (tiles.length) return showSheet(tiles);
    }
    const { candidate: c, ahead: later } = await send("/queue", { page: PAGE, move, start, picked: picks }, { signal: AbortSignal.timeout(PATIENCE_MS) });
    const views = c && (await detail(c));
    if (mine !== turn || (!c && move !== "onward")) return;
    saveNotes();
    contactSheet.close();
    [shown, ahead] = [c && { ...c, ...views }, later];
    if (c) Object.assign(find(c.id) ?? {}, c);
    if (onPage()) state.reviewing = c?.id;
    showNote();
    redraw();
    clearTimeout(timer);
    requestAnimationFrame(() => (timer = setTimeout(settle)));
  } catch (error) {
    if (mine === turn && move === "onward" && onPage()) [shown, state.reviewing] = [contactSheet.close()]; // so that the next news asks again
    throw error;
  } finally {
    if (mine === turn) moving = false;
  }
}

function showSheet(tiles) {
  if (!onPage()) return;
  [shown, ahead, state.reviewing] = [null, [], tiles[0].id];
  contactSheet.show(tiles);
  redraw();
  settle();
}

/** Begin to work by contact sheets, or with `null` stop. */
function glance(weak, first = []) {
  glancing.write(weak === null ? null : { weak, picks: [] });
  document.body.classList.remove("listing");
  return go("onward", null, first);
}

const openSheet = () => glance(shown?.status === "weak");

async function afterSheet(picks) {
  glancing.write({ weak: glancing.read()?.weak, picks });
  if (onPage()) await go("onward", null);
  advancedAt = performance.now();
}

function showNote() {
  const words = shown ? (drafts.read()[shown.id]?.note ?? latest().note) : "";
  if (note.value !== words) note.value = words;
  note.edited = shown && (drafts.read()[shown.id]?.edited ?? latest().note);
}

const keepDraft = () => drafts.write({ ...drafts.read(), [shown.id]: { note: note.value, edited: note.edited } });

/** Store every draft. One that is refused stays a draft, and is tried again when the reviewer next moves on. */
function saveNotes() {
  for (const [id, draft] of Object.entries(drafts.read())) {
    if (sentNotes.has(id)) continue;
    sentNotes.add(id);
    const words = draft.note.trim();
    command("/note", { candidate: Number(id), note: words, edited: draft.edited }, `the note on ${id}`).then(({ candidate }) => {
      const { [id]: now, ...others } = drafts.read(), typedOn = now && now.note !== draft.note;
      drafts.write(typedOn ? { ...others, [id]: { ...now, edited: words } } : others);
      sentNotes.delete(id);
      last = `Note on ${id} saved`;
      if (shown?.id === candidate?.id) shown.note = candidate.note;
      showNote();
      if (typedOn && document.activeElement !== note) saveNotes();
      redraw();
    }, (error) => {
      sentNotes.delete(id);
      toast(`The note on ${id} is not saved. ${error.message}`, "fault");
    });
  }
}

/** All that can wait until the candidate is on screen. */
function settle() {
  if (!onPage()) return;
  const c = shown;
  addressed = c ? String(c.id) : undefined;
  history.replaceState(null, "", c ? `#review/${c.id}` : "#review");
  c?.focus?.load();
  for (const next of ahead) detail(next).catch(() => {});
  if (!map.getContainer().clientWidth) return;
  if (c) centre([c.lat, c.lon], Math.max(map.getZoom(), 20));
  keep("chosen", c && [c.id, c.lat], () => L.featureGroup([pin([c.lat, c.lon], h(".ring"), { zIndexOffset: -500 }),
    L.circle(onMap([c.lat, c.lon]), { radius: c.error_m, color: "#fff", weight: 1.5, dashArray: "4 5", fill: false, interactive: false })]));
  drawSearch();
}

function confirmOverrule(kind) {
  const { id } = shown, close = sheet(`Overrule the find of candidate ${id}?`, h(".stack.padded",
    h("p", `It would become “${kind}”, and everyone on the console would be told.`),
    h(".row.wrap", button("Keep the find", () => close(), ".primary"), button("Overrule it", () => (close(), shown?.id === id && judge(kind, true))))));
}

async function judge(kind, overrule = false) {
  if (!shown) return;
  if (saving || moving || pressedAt - advancedAt < GLANCE_MS) {
    last = saving && unsaved() ? "Still saving: that press did nothing" : "Too soon: that press did nothing";
    return;
  }
  if (shown.verdict === "found" && kind !== "found" && !overrule) return confirmOverrule(kind);
  const c = shown, began = turn;
  [saving, last, lastVerdict] = [true, "Saving…", { pressedAt, words: `“${kind}” on ${c.id}` }];
  note.blur();
  saveNotes();
  redraw();
  try {
    await command("/verdict", { candidate: c.id, kind, shown: c.verdict, looks: c.looks, overrule }, lastVerdict.words);
  } catch (error) {
    [saving, last] = [false, ""];
    if (turn === began) await go("here", c.id);
    advancedAt = performance.now();
    throw error;
  }
  [saving, last, c.verdict] = [false, `${c.id} saved as ${STATUS[kind].toLowerCase()}`, kind];
  // After a find its position is what everyone wants, so the page stays on it; so too if a note has been begun.
  if (turn === began && onPage()) await go(kind === "found" || document.activeElement === note ? "here" : "onward", c.id);
  advancedAt = performance.now();
}

let undoing = false;

async function takeBack() {
  if (undoing) return;
  undoing = true;
  try {
    saveNotes();
    const { candidate, candidates } = await undo();
    last = "";
    if (candidates.length > 1) return await glance(candidates.some((c) => c.status === "weak"), candidates.map((c) => c.id));
    if (!candidate) await poll();
    await (candidate ? go("here", candidate.id) : go("onward", null));
  } finally {
    undoing = false;
  }
}

function step(by) {
  if (by > 0 && glancing.read() && tab !== "done") return go("onward");
  if (!(shown && latest().verdict && tab === "done")) return go(by > 0 ? "next" : "previous", shown?.id ?? null);
  const next = judged()[judged().findIndex((c) => c.id === shown.id) + by];
  return next && go("here", next.id);
}

const openFrame = () => shown?.views.length && showFrames(shown.views, 0);

let typedAt = -Infinity, lastVerdict = null;

/** Whether a key is part of some words that missed the note. They begin with the first letter that is no shortcut. */
function isTyping({ key, timeStamp }, isShortcut) {
  const goesOn = timeStamp - typedAt < TYPING_MS;
  if (key.length > 1 || !(goesOn || (!isShortcut && /\p{L}/u.test(key)))) return false;
  typedAt = timeStamp;
  const slip = timeStamp - lastVerdict?.pressedAt < TYPING_MS ? ` You have just given ${lastVerdict.words}; press Undo if you did not mean that.` : "";
  if (!goesOn) toast(`What you are typing goes nowhere. To write a note, press N first.${slip}`, slip ? "fault" : "note");
  return true;
}

export function onKey(event) {
  if (contactSheet.isOpen()) return contactSheet.onKey(event);
  const { key, repeat } = event;
  const keys = { s: openSheet, u: takeBack, p: openFrame, n: () => note.focus(), arrowleft: () => step(-1), arrowright: () => step(1) };
  if (shown?.focus) Object.assign(keys, { arrowup: () => shown.focus.move(1), arrowdown: () => shown.focus.move(-1) });
  for (const [kind, , letter] of VERDICTS) keys[letter.toLowerCase()] = () => judge(kind);
  const work = keys[key.toLowerCase()];
  if (isTyping(event, work)) return true;
  if (work && (!repeat || key.startsWith("Arrow"))) attempt(work); // a key that is held must not judge unseen candidates
  return work;
}

function list() {
  const rows = () => {
    const all = tab === "done" ? judged() : queue(), from = Math.max(all.findIndex((c) => c.id === shown?.id) - 8, 0);
    return [all.slice(from, from + LISTED).map((c) => [c.id, c.status, c.chance, c.id === shown?.id]), from, all.length];
  };
  const tabs = () => [tab, tally("alert") + tally("marked") + tally("weak"), judged().length];
  const pick = (id) => () => (document.body.classList.remove("listing"), go("here", id));
  return h("aside.queue",
    live(tabs, ([now, open, done]) => h(".switch", [["open", `Open ${open.toLocaleString("en")}`], ["done", `Done ${done}`]].map(([name, label]) =>
      button(label, () => (tab = name), "", { "aria-pressed": name === now })))),
    clothingButton(), link("Sweep the ground", "#sweep", ".wears"),
    h(".entries", live(rows, ([some, from, all]) => [
      from > 0 && button(`${from} earlier`, pick((tab === "done" ? judged() : queue())[Math.max(from - LISTED + 9, 0)].id), ".entry.small"),
      some.map(([id, status, chance, current]) => button([h(`i.${status}`, SIGNS[status]), h("b", id), h("span", STATUS[status]), h("small", chance)], pick(id), ".entry", { "aria-current": current })),
      all > from + LISTED && button(`${all - from - LISTED} more`, pick((tab === "done" ? judged() : queue())[from + LISTED].id), ".entry.small"),
    ])));
}

function heading() {
  return live(() => shown && [shown.id, latest().status, latest().chance], (now) => now && [
    h("h1", { "data-candidate": now[0] }, h("span", "Candidate "), now[0]), h(`span.badge.${now[1]}`, STATUS[now[1]]),
    now[2] && h("span.chance", { title: "The chance that it is the target" }, now[2])]);
}

function whereabouts(c) {
  const sheet = exportLink([icon("file"), h("span", "Team sheet")], `print?candidate=${c.id}`, c.verdict === "found" ? ".primary" : "", { "aria-label": "Team sheet", title: "One page to print for a ground team" });
  return h(".where", coordinates(c.written, ` · ± ${Math.ceil(c.error_m)} m`), sheet);
}

function remarks(c) {
  const seen = c.detected ? `Stands out in ${c.shown_in} of ${count(c.looks, "photo")}.` : c.mark ? `In ${count(c.looks, "photo")}.` : c.status === "alert" ? "It was raised in flight or during the scan, and is placed by its picture." : "The latest scan does not pick it out.";
  return h("p.small", c.theirs && !c.verdict && h("b", "Another reviewer has this one open. "), c.mark && "Marked by a reviewer. ",
    c.kind && (c.kind === "person" ? h("b", "It seems to be a person. ") : "It may be an object, but a person can look so from above. "),
    c.moved && h("b", "It seems to have moved: this ground is bare in earlier or later photos. "), seen,
    c.views ? " It is at the centre, and north is up." : " None of its photos is on the map at present.", c.views > 0 && c.views < c.looks && ` The clearest ${c.views} are shown.`,
    !c.matched && c.views > 0 && " Its position is rough, as its photos match no others.", !c.in_prior && h("b", " It lies outside the search area, so it has no probability; judge it all the same."),
    c.new_view && h("b", c.reopened ? " It was dismissed, but another photo shows it more clearly." : " A photo that was not shown for its verdict shows it more clearly."));
}

function holding(share, lagging, found) {
  if (lagging) return `. Alerts held ${share} before the latest verdicts`;
  return found.length === 1 ? `. Candidate ${found[0]} is found; if anyone else is missing, keep reviewing` : `. Alerts hold ${share} of the probability`;
}

function noneFree() {
  const weaker = tally("weak"), [held] = waiting();
  if (held) return h(".empty", icon("review"), h("h1", "Other reviewers have the rest"),
    h("p", "Any that they leave will come up here."), button(`Look at candidate ${held.id} too`, () => go("here", held.id)));
  return h(".empty", icon("review"), h("h1", state.search.candidates.length ? "No alert is waiting" : "Nothing stands out"),
    h("p", "Hand the results to the incident map, plan the next flight, or look for what the detector missed."),
    h(".row.wrap", link("Export", "#export", ".primary"), link("Plan", "#plan"), link("Sweep the ground", "#sweep"), weaker > 0 && button(`Look at ${count(weaker, "weaker candidate")}`, () => go("next", null)),
      weaker > 0 && button([icon("grid"), "On a contact sheet"], () => glance(true))));
}

const undoButton = () => live(() => undoable()?.words ?? unsaved(), (words) => button([icon("undo"), h("span", "Undo"), h("kbd", "U")], takeBack, ".undo",
  { disabled: !words, "aria-label": "Undo", title: words?.length ? `Take back ${words}` : null }));

export function build() {
  [shown, ahead, moving, saving, details, last, tab] = [undefined, [], false, false, new Map(), "", "open"];
  note = h("textarea.note", { rows: 1, placeholder: "Note", ariaLabel: "Note", spellcheck: false, oninput: () => (keepDraft(), redraw()), onblur: saveNotes });
  note.onkeydown = (event) => {
    if ((event.key !== "Enter" || event.shiftKey || event.isComposing) && event.key !== "Escape") return;
    event.preventDefault();
    note.blur();
  };
  const status = () => (shown && drafts.read()[shown.id] ? "Note not saved yet" : last);
  const share = () => [backlog(), tally("alert") > 0 && state.search.result.unreviewed, state.search.lagging, finds()];
  const facts = () => shown && { ...latest(), looks: shown.looks, views: shown.views.length, theirs: isTheirs(shown), node: null, focus: null };
  const stage = h("section.stage",
    h("header", heading(), h(".row.steps", button([icon("grid"), h("span", "Contact sheet"), h("kbd", "S")], openSheet, ".to-sheet", { "aria-label": "Contact sheet" }),
      button("List", () => document.body.classList.toggle("listing"), ".lister"),
      iconButton("left", "Previous candidate", () => step(-1), ".repeats"), iconButton("right", "Next candidate", () => step(1), ".repeats"))),
    live(() => (shown ? [shown.id, shown.looks, shown.lat, shown.verdict] : [shown === null, queue().length, waiting()[0]?.id]),
      () => (shown ? [whereabouts(shown), h(".scroll.stack", live(facts, (c) => c && remarks(c)), shown.node)] : h(".scroll.stack", shown === null && noneFree()))),
    h("footer",
      h("p.small.row.spread", live(share, ([left, held, lagging, found]) => h("span", left ? [h("b", left), " to review", held && h("span.held", holding(held, lagging, found))] : "No alert is waiting")),
        live(status, (words) => h(`span.saved${words.includes(" saved") && !words.includes("not") ? "" : ".not"}`, { role: "status" }, words))),
      h(".row.bottom", when(() => shown, note, button(["Whole photo", h("kbd", "P")], openFrame, ".whole")),
        undoButton()),
      when(() => shown, h(".verdicts", VERDICTS.map(([kind, label, letter]) =>
        h(`button.${kind}`, { type: "button", onclick: () => attempt(() => judge(kind)) }, label, h("kbd", letter)))))));
  const sheets = contactSheet.build({ onward: afterSheet, leave: () => glance(null), takeBack, undoButton: undoButton() });
  return [when(() => !state.search.result, nothingYet("There is nothing to review until some photos are scanned.")), when(() => state.search.result, h(".review", list(), stage, sheets))];
}

export function update(argument) {
  if (!state.search.result) return;
  const entered = state.reviewing === null, asked = (entered || argument !== addressed) && Number(argument);
  if (entered) state.reviewing = undefined;
  addressed = argument;
  const idle = !shown && !contactSheet.isOpen() && !moving && !state.lost && (shown === undefined || waiting().some((c) => !isTheirs(c)));
  if (asked) attempt(() => go("here", asked).catch((error) => (error.refused && go("onward", null), Promise.reject(error))));
  else if (entered || idle) attempt(() => go("onward", null));
  else if (map.getContainer().clientWidth) drawSearch();
  if (shown && !drafts.read()[shown.id]) showNote(); // another reviewer may have written one
}

/** Store what is typed, and let others have the candidate. */
export function leave() {
  contactSheet.close();
  saveNotes();
  send("/queue/leave", { page: PAGE }).catch(() => {}); // else the lease runs out
}

document.addEventListener("visibilitychange", () => document.hidden && note && saveNotes());
for (const type of ["click", "keydown"]) addEventListener(type, (event) => (pressedAt = event.timeStamp), true);
