// Correcting the land cover on the map's page, with a brush.

import { post } from "../api.js";
import { attempt, button, h, icon, select } from "../dom.js";
import { L, map, pick } from "../map.js";
import { undoButton } from "./area.js";

const PAINTS = [["open ground", "Open ground"], ["scrub", "Scrub"], ["canopy", "Canopy"], ["water", "Water"], ["eraser", "Eraser: as in the photos"]];
const WIDTHS_PX = [["32", "Medium brush"], ["12", "Fine brush"], ["80", "Broad brush"]];
const STEP_PX = 4;
const STROKE = /^adding a stroke/; // one Undo too many must not take back the area or the last known point

function startPainting() {
  const paint = select("paint", PAINTS, { ariaLabel: "Paint" }), width = select("width", WIDTHS_PX, { ariaLabel: "Brush" });
  const box = map.getContainer(), listening = new AbortController();
  let stroke = null, sent = Promise.resolve();
  const drop = () => (stroke?.remove(), (stroke = null));
  const begin = (event) => {
    if (!event.isPrimary) return drop(); // a second finger moves or zooms the map
    if (event.button || event.target.closest(".leaflet-control")) return;
    const at = map.mouseEventToLatLng(event);
    stroke = L.polyline([at, at], { color: "#fff", opacity: 0.6, weight: Number(width.value), interactive: false }).addTo(map);
  };
  const extend = (event) => {
    if (stroke && map.latLngToContainerPoint(stroke.getLatLngs().at(-1)).distanceTo(map.mouseEventToContainerPoint(event)) >= STEP_PX) stroke.addLatLng(map.mouseEventToLatLng(event));
  };
  const end = () => {
    if (!stroke) return;
    const done = stroke, points = done.getLatLngs(), edge = map.latLngToContainerPoint(points[0]).add([done.options.weight / 2, 0]);
    const asked = { paint: paint.value, path: points.map(({ lat, lng }) => [lat, lng]), radius_m: points[0].distanceTo(map.containerPointToLatLng(edge)) };
    stroke = null;
    sent = sent.then(() => attempt(() => post("/cover/paint", asked))).then(() => done.remove()); // in order, as later paint covers earlier
  };
  pick("Drag over the ground to paint what is really there. Each stroke is kept at once.", () => {}, [paint, width, undoButton(STROKE)], () => {
    listening.abort();
    drop();
    box.classList.remove("painting");
    map.dragging.enable();
  }, "Done");
  map.dragging.disable();
  box.classList.add("painting");
  const until = { signal: listening.signal };
  box.addEventListener("pointerdown", begin, until);
  for (const [kind, act] of [["pointermove", extend], ["pointerup", end], ["pointercancel", drop]]) window.addEventListener(kind, act, until);
}

export const coverTools = () => h(".stack",
  h("p.small", "Read from the photos by a model. Cover lowers the POD, and so does ground that the model cannot tell. Paint over whatever you know to be wrong."),
  h(".row", button([icon("draw"), "Paint the cover"], startPainting)), undoButton(STROKE));
