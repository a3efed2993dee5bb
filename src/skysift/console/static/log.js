// This page's commands to the review log, and the log's news.
//
// A command waits in an outbox, which outlasts a reload, and is sent again under one idempotency key until the console
// answers. So it is done once, in the order given, however many requests or replies are lost.

import { applied, changed, onChange, PAGE, poll, send, state } from "./api.js";
import { button, h, link, live, toast } from "./dom.js";

const FIRST_WAIT_MS = 3000, LONGEST_WAIT_MS = 30000, PAUSE_MS = 700, FINDS_SHOWN = 2;
const callers = new Map();
let sending = null, overdue = null;

/** A value that this browser keeps for the open search. */
export function kept(storage, name, empty) {
  const slot = () => `${name} ${state.search?.folder}`;
  return { read: () => JSON.parse(storage.getItem(slot())) ?? empty, write: (value) => storage.setItem(slot(), JSON.stringify(value)) };
}

const outbox = kept(sessionStorage, "outbox", []), acknowledged = kept(localStorage, "acknowledged", []);
const handedOver = kept(localStorage, "outbox", []); // by a tab that a restart shut out; see door.js
const refusals = kept(sessionStorage, "refusals", []); // of commands that had to wait, whose author may have looked away

/** Return the console's answer, however long that takes. `words` name the command to its author. */
export function command(path, values, words) {
  const key = crypto.getRandomValues(new Uint32Array(4)).join("-");
  outbox.write([...outbox.read(), { path, body: { ...values, key, page: PAGE }, words }]);
  const answer = new Promise((resolve, reject) => callers.set(key, { resolve, reject }));
  flush();
  return answer;
}

/** Return once the outbox is empty. */
export const flush = () => (sending ??= drain().finally(() => (sending = null, outbox.read().length && flush())));

async function drain() {
  for (let wait = FIRST_WAIT_MS, waited = false, next; (next = outbox.read()[0]); ) { // those behind a command wait with it
    const { path, body, words } = next, search = state.search.key;
    const caller = callers.get(body.key);
    const answer = await send(path, body, { signal: AbortSignal.timeout(wait), keepalive: document.hidden }).catch((error) => error);
    if (answer.refused) await poll(); // to learn whether another search was opened
    if (search !== state.search?.key) continue; // it waits until its search is open again
    if (answer instanceof Error && !answer.refused) {
      [overdue, waited, wait] = [words, true, Math.min(1.5 * wait, LONGEST_WAIT_MS)];
      changed();
      await new Promise((resume) => setTimeout(resume, PAUSE_MS));
      continue;
    }
    if (answer instanceof Error && (waited || !caller)) refusals.write([...refusals.read(), { words, why: answer.message, candidate: body.candidate }]);
    [overdue, wait] = [null, FIRST_WAIT_MS];
    outbox.write(outbox.read().slice(1));
    callers.delete(body.key);
    if (answer instanceof Error) caller?.reject(answer);
    else {
      absorb(answer);
      caller?.resolve(answer);
    }
  }
  overdue = null;
}

function absorb(answer) {
  const { undoable, find_changes, candidates, revision } = answer;
  if (!candidates) return; // the sweep has a log of its own
  Object.assign(state.search, { undoable, find_changes, lagging: true });
  for (const candidate of candidates) Object.assign(state.search.candidates.find((c) => c.id === candidate.id) ?? {}, candidate);
  applied(revision); // the next poll fetches the search again, as a verdict moves its likes in the queue
}

export const unsaved = () => outbox.read().length > 0;

/** A link that opens an export in another tab, which waits until all that was entered on this page is stored. */
export function exportLink(label, path, classes, props) {
  const href = `/api/exports/${path}`;
  const onclick = (event) => {
    document.activeElement.blur(); // which stores a note, and a phone does not do it for a link
    const tab = unsaved() && open();
    if (!tab) return;
    event.preventDefault();
    tab.document.body.textContent = "Waiting until what you entered is saved…";
    flush().then(() => tab.location.replace(new URL(href, location.href)));
  };
  return link(label, href, classes, { target: "_blank", rel: "noopener", onclick, ...props });
}

/** What Undo would take back: this page's own latest command, never another reviewer's. */
export const undoable = () => state.search.undoable?.[state.news.me];

export async function undo() {
  await flush();
  if (!undoable()) throw new Error("You have nothing to undo on this page.");
  const undone = await command("/undo", { event: undoable().event }, `the undo of ${undoable().words}`), c = undone.candidate;
  toast(`Took back ${undone.words}.${c?.verdict && undone.candidates.length === 1 ? ` ${c.id} stands as “${c.verdict}”.` : ""}`);
  return undone;
}

function unacknowledged() {
  const seen = acknowledged.read();
  return (state.search?.find_changes ?? []).filter(({ id, author }) => author !== state.news.me && !seen.includes(id));
}

export const pageOf = (id) => `#${state.news.live?.alerts.some((each) => each.id === id && !each.placed) ? "live" : "review"}/${id}`;

function findStrip({ id, candidate, found, kind, author, time }) {
  const what = found ? "is FOUND" : `is no longer a find: ${kind === "undo" ? "withdrawn" : `overruled as “${kind}”`}`;
  const source = [author, new Date(time).toLocaleTimeString([], { hour: "2-digit", minute: "2-digit" })].filter(Boolean).join(", ");
  return h(`.strip.find.${found ? "made" : "warn"}`, { role: "alert" }, h("span", h("b", `Candidate ${candidate} ${what}`), " ", h("small", `(${source})`)),
    link("Show", pageOf(candidate)), button("Got it", () => acknowledged.write([...acknowledged.read(), id])));
}

/** What must show on every page: a command that has not arrived or was refused late, and each change of a find until it is acknowledged. */
export const logStrips = () => [
  live(() => overdue, (words) => words && h(".strip.fault", { role: "alert" }, `Not saved yet: ${words}. The console did not answer, so this page keeps trying. Leave it open.`)),
  live(refusals.read, (all) => all.map(({ words, why, candidate }, index) => h(".strip.find.fault", { role: "alert" }, h("span", h("b", `Not saved: ${words}.`), ` ${why}`),
    candidate && link("Show", pageOf(candidate)), button("Got it", () => refusals.write(all.filter((_, other) => other !== index)))))),
  live(unacknowledged, (changes) => [
    changes.slice(0, FINDS_SHOWN).map(findStrip),
    changes.length > FINDS_SHOWN && h(".strip.find", h("span", `Finds have changed on ${changes.slice(FINDS_SHOWN).map((each) => each.candidate).join(", ")} too.`),
      button("Got them all", () => acknowledged.write([...acknowledged.read(), ...changes.map((each) => each.id)]))),
  ]),
];

function takeOver() {
  const left = handedOver.read();
  if (!left.length) return;
  outbox.write([...left, ...outbox.read()]);
  handedOver.write([]);
}

onChange(() => (sending || takeOver(), unsaved() && flush()));
addEventListener("beforeunload", (event) => overdue && event.preventDefault());
