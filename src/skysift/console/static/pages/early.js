// What a running scan has found so far, and verdicts on it.

import { takeBack, VERDICTS } from "../alerts.js";
import { get } from "../api.js";
import { attempt, button, h, link, live, redraw, sheet } from "../dom.js";
import { command, undoable } from "../log.js";
import { fit, isNear, keep, L, pin } from "../map.js";

const PREVIEW_MS = 2000;
let early = [], askedMs = 0;

const label = (each, rank) => each.number ?? String.fromCharCode(65 + rank);

function look(each) {
  const judge = (kind) => attempt(async () => {
    close();
    await command("/provisional/verdict", { frame: each.frame, peak: each.peak, kind }, `“${kind}” on an early alert in ${each.name}`);
    askedMs = 0;
    redraw();
  });
  const ring = h(".ring.new", { style: { left: `${100 * each.at[0]}%`, top: `${100 * each.at[1]}%` } });
  const onkey = ({ key, repeat }) => !each.number && !repeat && VERDICTS.filter(([, , letter]) => letter === key.toUpperCase()).map(([kind]) => judge(kind)).length > 0;
  const close = sheet(`In ${each.name}`, h(".stack.padded.alerts",
    h(".crops", h(".crop", h("img", { src: each.jpeg, alt: "Close up" }))),
    h("p.small", `Within about ${Math.round(each.error_m)} m of ${each.lat.toFixed(5)}, ${each.lon.toFixed(5)}. The finished scan will place it better.`),
    each.number ? link(`Change the verdict on ${each.number}`, `#live/${each.number}`, "", { onclick: () => close() })
      : h(".verdicts.three", VERDICTS.map(([kind, words, letter]) => h(`button.${kind}`, { type: "button", onclick: () => judge(kind) }, words, h("kbd", letter)))),
    h(".scene", h("img", { src: `/api/frames/${each.frame}`, alt: "The whole photo" }), ring)), { onkey });
}

export const earlyAlerts = () => live(() => [early.map((each) => [each.frame, each.peak, each.verdict]), early.length > 0 && Boolean(undoable())], ([some, undo]) => some.length > 0 && [
  h("p.small", h("b", "Standing out so far. "), "Press one to judge it now. The scan keeps your verdicts, and may find more when it ends."),
  h(".crops.little", early.map((each, rank) => button([h("img", { src: each.jpeg, alt: `From ${each.name}` }), h("span.name", `${label(each, rank)} · ${each.verdict ?? each.name}`)], () => look(each), ".crop"))),
  undo && button("Undo", takeBack),
]);

export function updateEarly(scanning) {
  if (!scanning) early = [];
  else if (Date.now() - askedMs > PREVIEW_MS) {
    askedMs = Infinity;
    get("/provisional").then((found) => {
      early = found;
      if (!isNear()) fit(found.map((each) => [each.lat, each.lon]));
      redraw();
    }, () => {}).finally(() => (askedMs = Date.now()));
  }
  const places = early.map((each, rank) => [each.lat, each.lon, label(each, rank)]);
  keep("provisional", places.length > 0 && places, () => L.featureGroup(places.map(([lat, lon, name]) => pin([lat, lon], h(".pin.early", h("span", name))))));
}
