// What a running scan has found so far, and verdicts on it.

import { ringed, takeBack, VERDICTS } from "../alerts.js";
import { get, poll } from "../api.js";
import { button, h, link, live, redraw, sheet } from "../dom.js";
import { command, pageOf, undoable } from "../log.js";
import { fit, isNear, keep, L, pin } from "../map.js";

const PREVIEW_MS = 2000;
let early = [], askedMs = 0;

const label = (each, rank) => each.number ?? String.fromCharCode(65 + rank);
const same = (a, b) => a.frame === b.frame && a.peak === b.peak;

/** Return the new list with each tile that stays in its old place, so that none moves under a finger. */
function inPlace(found) {
  const fresh = found.filter((each) => !early.some((old) => same(old, each)));
  return [...early.map((old) => found.find((each) => same(old, each)) ?? fresh.shift()).filter(Boolean), ...fresh];
}

/** It takes no keys, so that nothing typed by mistake is a verdict. */
function look(each) {
  async function judge(kind) {
    const { number } = await command("/provisional/verdict", { frame: each.frame, peak: each.peak, kind }, `“${kind}” on an early alert in ${each.name}`);
    close();
    askedMs = 0;
    await poll();
    if (kind === "found") location.hash = pageOf(number);
  }
  const close = sheet(`In ${each.name}`, h(".stack.padded.scroll.alerts",
    h(".scene.close", ringed(each.jpeg, "Close up", each.in_crop)),
    h("p.small", `Within about ${Math.ceil(each.error_m)} m of ${each.lat.toFixed(5)}, ${each.lon.toFixed(5)}. The finished scan will place it better.`),
    each.verdict ? link(`Change the verdict on ${each.number}`, `#live/${each.number}`, "", { onclick: () => close() })
      : h(".verdicts.three", VERDICTS.map(([kind, words]) => button(words, () => judge(kind), `.${kind}`))),
    h(".scene", ringed(`/api/frames/${each.frame}`, "The whole photo", each.at))));
}

export const earlyAlerts = () => live(() => [early.map((each) => [each.frame, each.peak, each.verdict]), early.length > 0 && Boolean(undoable())], ([some, undo]) => some.length > 0 && [
  h("p.small", h("b", "Standing out so far. "), "Press one to judge it now. Your verdicts are kept. Any that you do not judge may be missing from the finished scan's list."),
  h(".crops.little", early.map((each, rank) => button([h("img", { src: each.jpeg, alt: `From ${each.name}` }), h("span.name", [label(each, rank), each.verdict].filter(Boolean).join(" · "))], () => look(each), ".crop"))),
  undo && button("Undo", takeBack),
]);

export function updateEarly(scanning) {
  if (!scanning) early = [];
  else if (Date.now() - askedMs > PREVIEW_MS) {
    askedMs = Infinity;
    get("/provisional").then((found) => {
      early = inPlace(found);
      if (!isNear()) fit(found.map((each) => [each.lat, each.lon]));
      redraw();
    }, () => {}).finally(() => (askedMs = Date.now()));
  }
  const places = early.map((each, rank) => [each.lat, each.lon, label(each, rank)]);
  keep("provisional", places.length > 0 && places, () => L.featureGroup(places.map(([lat, lon, name]) => pin([lat, lon], h(".pin.early", h("span", name))))));
}
