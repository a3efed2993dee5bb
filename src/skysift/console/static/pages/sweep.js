// The sweep: the ground itself, a patch at a time. Some patches hold an injected figure. It is marked as anything else
// is, and the console then says what it was; one that is passed over is shown before the next patch.

import { get, PAGE, poll, send, state } from "../api.js";
import { attempt, button, count, form, h, icon, link, live, redraw, sheet, submit, text, toast, topSheet, when } from "../dom.js";
import { command, flush, kept, undo, unsaved } from "../log.js";
import { nothingYet } from "../parts.js";

const LOOK_MS = 700; // a press that comes sooner was meant for the patch before
const PATIENCE_MS = 120000, IDLE_MS = 5000, CLOSE_UP_PX = 150, MAX_ZOOM = 2;

const held = kept(sessionStorage, "patches", []); // so that a reload brings back the same one
// `shown` is undefined until the console has answered, and null while no patch is free.
let shown, previous, loads, progress, canvas, stage, asking, askedAt, saving, status, shownAt, scale, turned;

const onPage = () => document.body.dataset.page === "sweep";

async function withPicture(patch) {
  const image = h("img", { src: patch.jpeg });
  await image.decode();
  return { ...patch, jpeg: null, image };
}

function load(name) {
  if (!loads.has(name)) loads.set(name, get(`/sweep/patches/${name}`, {}, { signal: AbortSignal.timeout(PATIENCE_MS) }).then(withPicture).catch((error) => (loads.delete(name), Promise.reject(error))));
  return loads.get(name);
}

/** Renew this page's patches, and have their pictures ready. Requests take turns, or one would undo another. */
function refill(retry = false) {
  const ask = async () => {
    await flush(); // or a patch that was just finished would be handed out again
    if (!onPage()) return;
    askedAt = performance.now();
    const sent = held.read();
    progress = await send("/sweep", { page: PAGE, held: sent, retry }, { signal: AbortSignal.timeout(PATIENCE_MS) });
    held.write(progress.patches.filter((name) => held.read().includes(name) || !sent.includes(name)));
    for (const name of loads.keys()) if (!held.read().includes(name)) loads.delete(name);
    held.read().reduce((before, name) => before.then(() => load(name)).catch(() => {}), Promise.resolve());
    redraw();
  };
  return (asking = asking.catch(() => {}).then(ask));
}

/** Show the first patch that this page holds. One whose photo is missing is passed over. */
async function advance() {
  while (onPage()) {
    if (!held.read().length) await refill();
    const [name] = held.read(), patch = name ? await load(name).catch((error) => (error.field === "photo" ? undefined : Promise.reject(error))) : null;
    if (patch === undefined) held.write(held.read().filter((each) => each !== name));
    else return void (show(patch), patch && refill().catch(() => {}));
  }
}

function show(patch) {
  [shown, shownAt, status] = [patch, performance.now(), ""];
  state.reviewing = patch?.box && 1; // any number renews the lease
  redraw();
  paint();
}

/** A patch is turned on its side if it is larger so, as on a phone. */
function paint() {
  canvas.hidden = !shown;
  if (!shown || !stage.clientWidth) return;
  const { image, box, figure, marks = [] } = shown, [width, height] = [image.naturalWidth, image.naturalHeight];
  const fit = (across, down) => Math.min(stage.clientWidth / across, stage.clientHeight / down, MAX_ZOOM);
  turned = fit(width, height) < 1 && fit(height, width) > 1.15 * fit(width, height);
  [canvas.width, canvas.height] = turned ? [height, width] : [width, height];
  scale = Math.min(fit(canvas.width, canvas.height), Math.max(stage.clientWidth, stage.clientHeight) / Math.max(800, width, height));
  Object.assign(canvas.style, { width: `${canvas.width * scale}px`, height: `${canvas.height * scale}px` });
  Object.assign(canvas.dataset, { patch: shown.name, turned });
  const pen = canvas.getContext("2d");
  if (turned) pen.setTransform(0, 1, -1, 0, height, 0);
  pen.drawImage(image, 0, 0);
  for (const { x_px, y_px, reach_px } of [figure, ...marks].filter(Boolean)) {
    for (const [colour, thickness] of [["#000", 5], [reach_px ? "#ffd54a" : "#00e5ff", 2.5]]) {
      Object.assign(pen, { strokeStyle: colour, lineWidth: thickness / scale }).beginPath();
      pen.arc(x_px - box[0], y_px - box[1], reach_px ?? 26 / scale, 0, 2 * Math.PI);
      pen.stroke();
    }
  }
  redraw();
}

function closeUp(image, x, y) {
  const node = h("canvas.close-up", { width: CLOSE_UP_PX, height: CLOSE_UP_PX });
  node.getContext("2d").drawImage(image, Math.round(CLOSE_UP_PX / 2 - x), Math.round(CLOSE_UP_PX / 2 - y));
  return node;
}

/** Take the figure out of a patch, which may have covered something, and ring its place. */
async function disclose(patch, { figure, found, jpeg }) {
  const was = closeUp(patch.image, figure.x_px - patch.box[0], figure.y_px - patch.box[1]);
  Object.assign(patch, await withPicture({ jpeg, figure, found, was }));
  if (patch === shown) show(patch);
}

async function next(pressedAt) {
  if (!shown) return;
  if (saving || pressedAt - shownAt < LOOK_MS) return void (status = saving && unsaved() ? "Still saving: that press did nothing" : "Too soon: that press did nothing");
  const patch = shown;
  saving = true;
  try {
    if (!patch.finished) {
      // Only a figure that was passed over needs the console's answer. Otherwise the outbox can be left to it.
      const stored = command("/sweep/finish", { patch: patch.name, disclosed: Boolean(patch.figure) }, "a patch of the sweep");
      const answer = patch.injected && !patch.figure ? await stored : (attempt(() => stored), {});
      patch.finished = true;
      held.write(held.read().filter((name) => name !== patch.name));
      if (answer.figure) return await disclose(patch, answer).then(() => void refill().catch(() => {}));
    }
    previous = patch;
    await advance();
  } finally {
    saving = false;
  }
}

const back = () => previous && !saving && previous !== shown && show(previous);

function propose({ offsetX, offsetY }) {
  if (!shown || saving) return;
  const patch = shown, [x, y] = turned ? [offsetY / scale, canvas.width - offsetX / scale] : [offsetX / scale, offsetY / scale];
  const at = { x_px: Math.min(patch.box[0] + Math.max(x, 0), patch.box[2]), y_px: Math.min(patch.box[1] + Math.max(y, 0), patch.box[3]) };
  const note = text("note", { placeholder: "What is it?", ariaLabel: "What is it?" });
  const close = sheet("Mark this?", h(".stack.padded.scroll", closeUp(patch.image, x, y), form(async (values) => {
    const answer = await command("/sweep/mark", { patch: patch.name, disclosed: Boolean(patch.figure), ...at, ...values }, "a mark"), c = answer.candidate;
    if (answer.figure) await disclose(patch, answer);
    close();
    if (!c) return;
    patch.marks = [...(patch.marks ?? []), at];
    paint();
    toast(c.verdict ? `That is candidate ${c.id}, which stays “${c.verdict}”.` : `Marked as candidate ${c.id}.`, "note",
      [link("Show", `#review/${c.id}`), button("Undo", async () => (await undo(), (patch.marks = patch.marks.filter((each) => each !== at)), paint(), poll()))]);
    poll();
  }, h(".row", note, submit("Mark it"), button("Cancel", () => close())))));
  if (matchMedia("(pointer: fine)").matches) note.focus(); // a phone's keyboard would cover the picture
}

export function onKey({ key, repeat, timeStamp, target }) {
  if ((key === "Enter" || key === " ") && target.matches("button, a")) return false;
  const forward = () => next(timeStamp), work = { " ": forward, Enter: forward, ArrowRight: forward, ArrowLeft: back }[key];
  if (work && !repeat) attempt(work);
  return work;
}

function nothingFree() {
  const { left, missing } = progress;
  const [title, words] = missing.length ? ["The sweep needs the photos", `${count(missing.length, "photo")} cannot be read: ${missing[0]}. Put the card back, or scan the photos from where they are now.`]
    : left ? ["Other reviewers have the rest", "Any patch that they leave will come up here."] : ["All the ground has been swept", "Review whatever was marked."];
  return h(".empty", icon("review"), h("h1", title), h("p", words), h(".row.wrap", missing.length > 0 && button("Try again", () => refill(true).then(advance), ".primary"), link("Review", "#review")));
}

function remarks() {
  if (status) return h("p.notice.warn", { role: "status" }, status);
  if (shown?.figure) return h(`.notice.row.${shown.found === false ? "warn" : "good"}`, { role: "status" }, shown.was,
    h("span", h("b", shown.found === false ? "You missed a test figure. " : "That was a test figure. "), "It was in the ring, and is gone now. Look there again."));
  return shown && h("p.small", "Press anything that could be the subject or a clue. ", shown.thermal ? "Thermal photos earn no POD here." : h("b", "Some patches hold a test figure that skysift added, so mark a thing before you call it in."));
}

export function build() {
  [shown, previous, loads, progress, asking, askedAt, saving, status] = [undefined, null, new Map(), null, Promise.resolve(), -Infinity, false, ""];
  canvas = h("canvas", { hidden: true, onclick: propose, ariaLabel: "The ground" });
  stage = h(".ground-stage", canvas, live(() => (shown ? [true] : [shown === null, progress?.left, progress?.missing]),
    () => !shown && (shown === null ? nothingFree() : h(".empty", h("p", "Cutting the ground into patches…")))));
  new ResizeObserver(paint).observe(stage);
  const tally = (now) => now && h("p.small", h("b", now.left === null ? `${now.done} swept. ` : `${now.done} swept, ${now.left} to go. `),
    now.mine?.figures ? `You spotted ${now.mine.found} of ${count(now.mine.figures, "test figure")}${now.mine.found ? `: POD at least ${now.mine.pod} in the open` : ", so your sweep adds no POD yet"}.` : "You have met no test figure yet.");
  return [when(() => !state.search.result, nothingYet("There is nothing to sweep until some photos are scanned.")),
    when(() => state.search.result, h(".sweep", stage, h("aside",
      h(".said", live(() => [status, shown?.name, shown?.figure, shown?.found], remarks)),
      live(() => progress && { ...progress, patches: null }, tally),
      live(() => shown && [shown.name, scale], (now) => now && h("p.small.row.source", h("span.ruler", { style: { width: `${shown.bar[1] * scale}px` } }, `${shown.bar[0]} m`), h("span", shown.photo))),
      h(".row", live(() => Boolean(previous) && previous !== shown, (can) => button([icon("left"), "Back"], back, "", { disabled: !can })),
        h("button.primary.large", { type: "button", onclick: ({ timeStamp, detail, currentTarget }) => (detail && currentTarget.blur(), attempt(() => next(timeStamp))) }, "Next patch", h("kbd", "Space"))))))];
}

export function update() {
  if (!state.search.result || saving || state.lost || topSheet()) return;
  const entered = state.reviewing === null;
  if (!entered && (shown || performance.now() - askedAt < IDLE_MS)) return;
  [state.reviewing, saving] = [undefined, true];
  attempt(() => refill(entered).then(advance).finally(() => (saving = false)));
}

export function leave() {
  shown = undefined;
  paint();
  asking.catch(() => {}).then(() => onPage() || send("/sweep/leave", { page: PAGE })).catch(() => {}); // else the lease runs out
}
