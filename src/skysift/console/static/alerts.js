// Live alerts, for a watch and a flight alike: the sound, the picture with its rings, and the panel for a verdict.

import { flight, get, onChange, poll, state } from "./api.js";
import { attempt, button, count, fill, h, icon, link, live, redraw, sheet, toast, when } from "./dom.js";
import { command, flush, undoable } from "./log.js";
import { coordinates } from "./parts.js";

export const VERDICTS = [["dismissed", "Dismiss", "D"], ["clue", "Clue", "C"], ["found", "Found", "F"]];
const COLOURS = { null: "#ff3b6b", found: "#6dff9a", clue: "#ffd54a", "test-object": "#fff" };
const PICTURE_MS = 120, PATIENCE_MS = 3000, OLD_PICTURE_S = 3, CROPS_MS = 2500, REMIND_MS = 8000;
const GLANCE_MS = 400; // a press that comes sooner after an alert came up was meant for the one before
const given = new Map(); // verdicts that are on their way to the console
let chosen = null, chosenAt = 0, newest = null, searchKey, audio = null, calmSince = 0, wasFault = false;

export const watching = () => state.news.live?.watch;
const active = () => Boolean(watching() || flight());
export const alerts = () => (state.news.live?.alerts ?? []).map((each) => ({ ...each, verdict: given.get(each.id) ?? each.verdict }));
export const waiting = () => alerts().filter((each) => !each.verdict && !each.placed);
const current = () => alerts().find((each) => each.id === chosen);
export const sentence = (words) => words[0].toUpperCase() + words.slice(1);

export function choose(id) {
  if (id !== chosen) [chosen, chosenAt] = [id ?? null, performance.now()];
}

// A browser plays nothing until the page has been touched.
for (const kind of ["pointerup", "keydown"]) addEventListener(kind, () => {
  calmSince = performance.now();
  if (active()) (audio ??= new AudioContext()).resume().then(redraw);
}, true);

function sound(pitches) {
  calmSince = performance.now();
  if (navigator.userActivation?.hasBeenActive) navigator.vibrate?.([200, 80, 200]);
  if (audio?.state !== "running") return;
  pitches.forEach((frequency, index) => {
    const tone = new OscillatorNode(audio, { type: "square", frequency }), at = audio.currentTime + 0.17 * index;
    tone.connect(new GainNode(audio, { gain: 0.25 })).connect(audio.destination);
    tone.start(at);
    tone.stop(at + 0.14);
  });
}

/** A new alert never takes the place of one that is being looked at, lest it get that one's verdict. */
onChange(() => {
  if (searchKey !== state.search?.key) [searchKey, chosen, newest] = [state.search?.key, null, null];
  if (!state.news.live) return;
  if (active() && navigator.userActivation?.hasBeenActive) audio ??= new AudioContext();
  const latest = alerts().find((each) => !each.early)?.id ?? 0, isNew = newest !== null && latest > newest, fault = Boolean(watching() ? watching().fault || state.lost : state.news.live.job?.state === "failed");
  if (isNew || (active() && waiting().length && performance.now() - calmSince > REMIND_MS)) sound([880, 1320, 880, 1320]);
  else if (fault && !wasFault && newest !== null) sound([440, 294]);
  if (!current() || (isNew && current().verdict)) choose(waiting()[0]?.id);
  [newest, wasFault] = [latest, fault];
});

async function judge(kind) {
  const alert = current();
  if (!alert || alert.placed || alert.verdict === kind || performance.now() - chosenAt < GLANCE_MS) return;
  const overrule = alert.verdict === "found";
  if (overrule && !confirm(`${alert.id} was called found. Overrule that?`)) return;
  given.set(alert.id, kind);
  if (kind !== "found") choose(waiting()[0]?.id);
  redraw();
  try {
    await command("/live/verdict", { candidate: alert.id, kind, shown: alert.verdict, overrule }, `“${kind}” on ${alert.id}`);
    await poll();
  } finally {
    given.delete(alert.id);
  }
}

export async function takeBack() {
  await flush();
  if (!undoable()) throw new Error("You have nothing to undo on this page.");
  const undone = await command("/live/undo", { event: undoable().event }, `the undo of ${undoable().words}`);
  toast(`Took back ${undone.words}.`);
  await poll();
  choose(undone.number);
}

export function onKey({ key, repeat }) {
  const kind = VERDICTS.find(([, , letter]) => letter === key.toUpperCase())?.[0], work = kind ? () => judge(kind) : key.toLowerCase() === "u" && takeBack;
  if (work && !repeat) attempt(work);
  return Boolean(work);
}

function drawRing(pen, { number, x, y, length }, verdict, unit) {
  const { width, height } = pen.canvas, inView = x >= 0 && x <= 1 && y >= 0 && y <= 1, path = new Path2D();
  let [u, v] = [x * width, y * height], label;
  if (inView) {
    const radius = Math.max(1.1 * length * width, 15 * unit);
    path.arc(u, v, radius, 0, 2 * Math.PI);
    label = [u, v + (v > radius + 26 * unit ? -1 : 1) * (radius + 13 * unit)];
  } else {
    const [dx, dy] = [u - width / 2, v - height / 2], angle = Math.atan2(dy, dx);
    const reach = Math.min((width / 2 - 8 * unit) / Math.abs(dx), (height / 2 - 8 * unit) / Math.abs(dy));
    [u, v] = [width / 2 + reach * dx, height / 2 + reach * dy];
    const back = (turn, far) => [u - far * unit * Math.cos(angle + turn), v - far * unit * Math.sin(angle + turn)];
    for (const point of [[u, v], back(0.5, 36), back(0, 24), back(-0.5, 36)]) path.lineTo(...point);
    path.closePath();
    label = back(0, 48);
  }
  Object.assign(pen, { font: `700 ${17 * unit}px system-ui`, textAlign: "center", textBaseline: "middle", lineJoin: "round", fillStyle: COLOURS[verdict] });
  const thick = number === chosen ? 4 : 2.5;
  for (const [strokeStyle, wide] of [["#000", thick + 3], [COLOURS[verdict], thick]]) Object.assign(pen, { strokeStyle, lineWidth: wide * unit }).stroke(path);
  if (!inView) pen.fill(path);
  Object.assign(pen, { strokeStyle: "#000", lineWidth: 4 * unit }).strokeText(number, ...label);
  pen.fillText(number, ...label);
}

/** The picture of `drone()`, where 0 is the watch, for as long as `lasts()`. Its age counts on when nothing arrives. */
export function picture(drone, fault, lasts) {
  const canvas = h("canvas", { hidden: true, role: "img", "aria-label": "The drone's camera" }), age = h("p.age", { hidden: true });
  let shown = null, loading = false;
  async function load(number) {
    const at = performance.now(), answer = await fetch(`/api/live/picture/${number}`, { signal: AbortSignal.timeout(PATIENCE_MS) });
    if (answer.status !== 200) return;
    const { age_s, rings } = JSON.parse(answer.headers.get("x-live")), image = await createImageBitmap(await answer.blob());
    const pen = Object.assign(canvas, { width: image.width, height: image.height, hidden: false }).getContext("2d");
    const unit = Math.max(image.width / canvas.clientWidth, image.height / canvas.clientHeight), known = new Map(alerts().map((each) => [each.id, each.verdict]));
    pen.drawImage(image, 0, 0);
    image.close();
    // Arrows to every old alert would crowd the edge.
    const drawn = rings.filter(({ number: id, x, y }) => known.get(id) !== "dismissed"
      && (Math.max(Math.abs(x - 0.5), Math.abs(y - 0.5)) <= 0.5 || id === chosen || id >= newest || known.get(id) === "found"));
    for (const ring of drawn) drawRing(pen, ring, known.get(ring.number) ?? null, unit);
    canvas.dataset.rings = drawn.map((ring) => ring.number).join(" ");
    shown = { number, at, age_s };
    if (!flight()?.elsewhere && rings.some((ring) => ring.number > newest)) poll();
  }
  const timer = setInterval(() => {
    if (!lasts()) return clearInterval(timer);
    if (shown && shown.number !== drone()) [shown, canvas.hidden] = [null, true];
    if (canvas.isConnected && !document.hidden && !loading) {
      loading = true;
      load(drone()).catch(() => {}).finally(() => (loading = false));
    }
    const seconds = shown && shown.age_s + (performance.now() - shown.at) / 1000;
    Object.assign(age, { hidden: !shown, textContent: seconds < 1 ? "Under 1 s old" : `${Math.round(seconds)} s old` });
    age.classList.toggle("old", seconds > OLD_PICTURE_S);
  }, PICTURE_MS);
  const doubt = () => (state.lost ? "No contact: this picture is old" : fault());
  return h(".camera", h("span", "No picture yet"), canvas, age, live(doubt, (why) => why && h("p.notice.fault", sentence(why))));
}

export const ringed = (src, alt, [x, y]) => [h("img", { src, alt }), h(".ring.new", { style: { left: `${100 * x}%`, top: `${100 * y}%` } })];

function evidence(id) {
  const crops = h(".crops.sighted"), where = h("div");
  const scene = ({ scene: src, at }) => h(".scene", ringed(src, "The whole picture", at));
  let before, timer = setInterval(() => (id !== chosen ? clearInterval(timer) : active() && crops.isConnected && load().catch(() => {})), CROPS_MS);
  async function load() {
    const alert = await get(`/live/alerts/${id}`);
    if (before === (before = alert.crops.join())) return;
    fill(crops, alert.crops.map((src) => button(h("img", { src, alt: `A view of ${id}` }), () => void sheet(`Alert ${id}`, scene(alert)), ".crop", { title: "Show the whole picture" })));
    fill(where, alert.written && coordinates(alert.written, alert.error_m ? ` · ± ${Math.ceil(alert.error_m)} m until the scan ends` : " · from the drone's telemetry"));
  }
  attempt(load);
  return [crops, where];
}

const timeOf = (alert) => new Date(alert.time).toLocaleTimeString([], { hour: "2-digit", minute: "2-digit", second: "2-digit" });

export function alertPanel() {
  const verdicts = h(".verdicts.three", VERDICTS.map(([kind, label, letter]) =>
    h(`button.${kind}`, { type: "button", onclick: () => attempt(() => judge(kind)) }, label, h("kbd", letter))));
  return h("section.card.alerts",
    live(() => active() && audio?.state !== "running", (mute) => mute && button("Sound is off. Press to turn it on", () => {}, ".hold")),
    live(() => [current(), waiting().length, Boolean(undoable())], ([alert, open, undo]) => h(".row",
      h("h2", alert ? [`Alert ${alert.id}`, alert.verdict && h(`span.badge.${alert.verdict}`, alert.verdict)] : "No alert waits"),
      alert && h("small", timeOf(alert), open > !alert.verdict && ` · ${open - !alert.verdict} more`),
      undo && button([icon("undo"), h("span", "Undo"), h("kbd", "U")], takeBack, ".undo"))),
    live(() => current()?.id, (id) => id && evidence(id)),
    when(() => current() && !current().placed, verdicts),
    live(() => current()?.placed && chosen, (id) => id && link("It is on the map now: review it there", `#review/${id}`, ".primary")),
    live(() => [alerts().map(({ id, verdict }) => [id, verdict]), chosen], ([all]) => all.length > 0 && h(".places", all.map(([id, verdict]) =>
      button([h("b", id), verdict ?? "new"], () => choose(id), `.chip.${verdict ?? "open"}`, { "aria-pressed": id === chosen })))));
}

/** What every other page shows of them. */
export function liveStrips() {
  const elsewhere = () => !(document.body.dataset.page === "live" || (document.body.dataset.page === "fly" && flight()));
  const unmapped = (early) => alerts().filter((each) => !each.placed && each.early === early && ["found", "clue"].includes(each.verdict));
  const adrift = () => unmapped(false).map((each) => each.id);
  return [
    live(() => elsewhere() && waiting().length, (n) => n > 0 && h(".strip.fault", { role: "alert" }, h("span", `${count(n, waiting().some((each) => each.early) ? "alert" : "live alert")} to review`), link("Show", `#live/${waiting()[0].id}`))),
    live(() => elsewhere() && adrift(), (ids) => ids?.length > 0 && h(".strip.warn",
      h("span", `Live ${ids.length > 1 ? "alerts" : "alert"} ${ids.join(", ")}: on no map or export, as no scanned photo shows the place.`), link("Show", `#live/${ids[0]}`))),
    live(() => elsewhere() && unmapped(true), (all) => all?.length > 0 && h(".strip.warn",
      h("span", `Saved: ${all.map(({ id, verdict }) => `${id} (${verdict})`).join(", ")}. It will reach the map and the exports when the scan ends.`), link("Show", `#live/${all[0].id}`))),
    live(() => elsewhere() && watching()?.fault, (why) => why && h(".strip.warn", sentence(why), link("Show", "#live"))),
    live(() => elsewhere() && state.news.live?.job?.state === "failed", (failed) => failed && h(".strip.warn", "The live picture is not being watched.", link("Show", "#live"))),
  ];
}
