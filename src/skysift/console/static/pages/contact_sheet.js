// A contact sheet: as many alerts as fit on the screen, with like things together. A reviewer picks out the few, and
// one command dismisses the rest. Only a picture that has been on the screen, with nothing over it, can be dismissed.

import { backlog, PAGE, send, state } from "../api.js";
import { attempt, button, fill, h, live, redraw, toast } from "../dom.js";
import { command, kept } from "../log.js";
import { clothingButton } from "./clothing.js";

const LETTERS = "ABCDEFGHIJKLMNOPQRSTVWXY"; // U is Undo
const TILE_PX = 112, SMALLEST_PX = 72, PATIENCE_MS = 15000;
const LOOK_MS = 1000, WATCH_MS = 200; // a picture counts as seen when it has shown this long
const TYPING_MS = 300; // Enter or U so soon after a letter is part of a word

const picked = kept(sessionStorage, "picked", []); // one that gets no verdict is still picked when it comes again
let tiles = [], grid, actions, watching, saving, status = "", letterAt = -Infinity;

export const isOpen = () => tiles.length > 0;
const isPicked = ({ id }) => picked.read().includes(id);
const fitting = (px) => Math.max(Math.floor(grid.clientWidth / px) * Math.floor(grid.clientHeight / px), 1);

/** Return the tiles of a new sheet, with their pictures decoded. One whose picture fails is left off. */
export async function ask(weak, first) {
  const count = Math.min(fitting(TILE_PX), LETTERS.length);
  const { groups } = await send("/queue/sheet", { page: PAGE, count, weak, first }, { signal: AbortSignal.timeout(PATIENCE_MS) });
  const several = groups.filter((group) => group.length > 1);
  const all = groups.flatMap((group) => group.map((c, index) => ({ ...c, image: h("img", { src: c.jpeg, alt: "" }), group: several.indexOf(group), alike: index === 0 && group.length })));
  const decoded = await Promise.allSettled(all.map(({ image }) => image.decode()));
  return all.filter((_, index) => decoded[index].status === "fulfilled");
}

export function show(next) {
  tiles = next.map((tile, index) => ({ ...tile, node: tileNode(tile, index), since: Infinity }));
  fill(grid, tiles.map(({ node }) => node));
  document.body.classList.add("glancing");
  document.activeElement.blur(); // or Enter would press it
  arrange();
  clearInterval(watching);
  watching = setInterval(watch, WATCH_MS);
  requestAnimationFrame(watch);
}

export function close() {
  [tiles, status] = [[], ""];
  clearInterval(watching);
  document.body.classList.remove("glancing");
  if (grid) fill(grid);
}

function tileNode(tile, index) {
  const onclick = ({ detail, currentTarget }) => (toggle(index), detail && currentTarget.blur());
  return h(`button.tile${tile.twin ? ".dual" : ""}${tile.group < 0 ? "" : `.grouped.group${tile.group % 3}`}`,
    { type: "button", onclick, "aria-pressed": isPicked(tile), "aria-label": `Candidate ${tile.id}`, "data-tile": tile.id },
    tile.image, tile.twin && h("img.twin", { src: tile.twin, alt: "" }), h("kbd", LETTERS[index]), h("span.number", tile.id, tile.kind === "person" && " person?", tile.moved && " moved?"), tile.alike > 1 && h("span.alike", `${tile.alike} alike`));
}

/** Make the tiles as large as they can be with all on the screen. */
function arrange() {
  if (!isOpen()) return;
  const side = (columns) => Math.min(grid.clientWidth / columns, grid.clientHeight / Math.ceil(tiles.length / columns));
  const columns = tiles.map((_, index) => index + 1).reduce((best, each) => (side(each) > side(best) ? each : best));
  const track = `minmax(0, ${Math.round(1.3 * side(columns))}px)`;
  Object.assign(grid.style, { gridTemplateColumns: `repeat(${columns}, ${track})`, gridTemplateRows: `repeat(${Math.ceil(tiles.length / columns)}, ${track})` });
}

function watch() {
  for (const tile of document.hidden ? [] : tiles.filter(({ since }) => since === Infinity)) {
    const { x, y, width, height } = tile.node.getBoundingClientRect();
    if (Math.min(width, height) >= SMALLEST_PX && tile.node.contains(document.elementFromPoint(x + width / 2, y + height / 2))) tile.since = performance.now();
  }
}

function toggle(index) {
  const tile = tiles[index];
  if (!tile || saving) return;
  const open = picked.read().filter((id) => id !== tile.id && !state.search.candidates.find((c) => c.id === id)?.verdict);
  picked.write(isPicked(tile) ? open : [...open, tile.id]);
  tile.node.setAttribute("aria-pressed", isPicked(tile));
  status = "";
  redraw();
}

async function dismissRest(pressedAt) {
  if (saving || !isOpen()) return;
  const began = tiles, picks = tiles.filter(isPicked), rest = tiles.filter((tile) => !isPicked(tile)), seen = rest.filter(({ since }) => pressedAt - since >= LOOK_MS);
  if (!seen.length && rest.some(({ since }) => since < Infinity)) return void (status = "Too soon: that press did nothing");
  [saving, status] = [true, "Saving…"];
  redraw();
  try {
    const { candidates } = seen.length ? await command("/dismiss", { shown: seen.map(({ id, looks }) => [id, looks]) }, `“dismissed” on ${seen.length} of a contact sheet`) : { candidates: [] };
    const left = rest.filter(({ id }) => candidates.find((c) => c.id === id)?.verdict !== "dismissed").map(({ id }) => id);
    if (left.length) toast(`Not dismissed: ${left.join(", ")}. They were covered, have changed, or are with another reviewer.`);
    status = `${rest.length - left.length} dismissed`;
    if (tiles === began) await actions.onward(picks.map(({ id }) => id));
  } finally {
    saving = false;
    if (status === "Saving…") status = "";
  }
}

export function onKey({ key, repeat, timeStamp, target }) {
  const index = key.length === 1 ? LETTERS.indexOf(key.toUpperCase()) : -1, hasty = timeStamp - letterAt < TYPING_MS;
  if (key.length === 1) letterAt = timeStamp;
  if (key === "Enter" && target.matches("button, a")) return false;
  const unlessHasty = (work) => (hasty ? () => (status = "Too soon: that press did nothing") : work);
  const work = index >= 0 ? () => toggle(index) : { enter: unlessHasty(() => dismissRest(timeStamp)), u: unlessHasty(actions.takeBack), escape: actions.leave }[key.toLowerCase()];
  if (work && !repeat) attempt(work);
  return work;
}

/** `onward` is given the picks once the rest are dismissed, and `leave` goes back to one candidate at a time. */
export function build(given) {
  close();
  [actions, saving, grid] = [given, false, h(".tiles")];
  new ResizeObserver(arrange).observe(grid);
  const label = ([all, picks]) => (picks === 0 ? (all === 1 ? "Dismiss it" : `Dismiss all ${all}`) : picks === all ? `Open the ${picks} picked` : `Dismiss ${all - picks}, open ${picks} picked`);
  return h("section.contact", { "aria-label": "Contact sheet" },
    h("header",
      h("p.small", live(() => [backlog(), status], ([left, words]) => [h("b", left ? `${left} to review. ` : "Weaker candidates. "),
        words ? h(`span.saved${words.endsWith("dismissed") ? "" : ".not"}`, { role: "status" }, words) : "Pick any to keep."])),
      clothingButton(), button(["One by one", h("kbd", "Esc")], actions.leave)),
    grid,
    h("footer", actions.undoButton,
      h("button.primary", { type: "button", onclick: ({ timeStamp, detail, currentTarget }) => (detail && currentTarget.blur(), attempt(() => dismissRest(timeStamp))) },
        live(() => [tiles.length, tiles.filter(isPicked).length], label), h("kbd", "Enter"))));
}
