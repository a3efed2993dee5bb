// Scanning photos into the search.

import { backlog, busy, get, job, post, state } from "../api.js";
import { button, card, count, field, form, h, link, live, more, number, redraw, select, submit, text, when } from "../dom.js";
import { fit, isPlaced, keep, L, pin } from "../map.js";
import { browse, pathField, progress, TARGETS, TERRAIN } from "../parts.js";
import { areaCard, ringsCard } from "./area.js";

const DETECTORS = [["", "Automatic"], ["anomaly", "Anything unusual"], ["person", "People, in colour"], ["person-thermal", "People, in thermal"]];
const PREVIEW_MS = 2000;
let early = [], askedMs = 0;

const scanning = () => job("scan")?.state === "running";

function scanForm() {
  const fresh = () => !state.search.target;
  const slot = `folder ${state.search.key}`; // a stopped scan goes on from the same folder, even after a reload
  const scan = async (values) => {
    sessionStorage.setItem(slot, values.path);
    await post("/scan", values);
    document.getElementById("panel").scrollTop = 0;
  };
  return form(scan,
    pathField("Folder of photos or video", "path", "photos", "Straight from the card will do. Nothing in it is changed.", { required: true, value: sessionStorage.getItem(slot) ?? "" }),
    when(fresh, field("Looking for", select("target", TARGETS))),
    more("More options",
      when(fresh, field("Detector", select("detector", DETECTORS)), field("Or one colour of clothing", text("colour", { placeholder: "orange, or #ff7a00" }))),
      h("p.small", "Only if the photos' tags lack these, or have them wrong:"),
      h(".pair", field("Height (m)", number("height_m")), field("Heading (°)", number("heading_deg")), field("Camera pitch (°)", number("pitch_deg", { placeholder: "-90" }))),
      pathField("Terrain file", "dem", TERRAIN), field("Launch point, with a terrain file", text("launch"))),
    live(busy, (held) => Object.assign(submit("Scan", state.search.result ? "" : ".primary"), { disabled: held })));
}

function outcome() {
  const read = () => {
    const { result, frames } = state.search;
    return result && !scanning() && { frames, left: backlog(), skipped: result.skipped, skips: result.skips };
  };
  return live(read, (now) => now && [
    link(now.left ? `Review ${now.left}` : "See the map", now.left ? "#review" : "#map", ".primary"),
    now.skipped > 0 && more(`${count(now.skipped, "file")} not used`, h("ul.small", now.skips.map(([name, why]) => h("li", h("b", name), `: ${why}`)))),
    h("p.small", `This search has ${count(now.frames, "frame")}. After the next flight, add its photos:`),
  ]);
}

function baseMapCard() {
  const choose = () => browse("Base map", ".tif,.tiff,.mbtiles", (path) => post("/prefer", { base_map: path }));
  return card("Base map", live(() => [state.search.base_map?.name, state.search.base_map_fault], ([name, fault]) => [
    h("p.small", name ?? "Optional. Your own GeoTIFF or MBTiles file, shown under the photos."),
    fault && h("p.notice.warn", fault),
    h(".row", button(name ? "Change…" : "Choose a file…", choose), (name || fault) && button("Remove", () => post("/prefer", { base_map: null }))),
  ]));
}

export function build() {
  const sofar = live(() => scanning() && early.map((each) => [each.frame, each.x_px]), (some) => some?.length > 0 && [
    h("p.small", h("b", "Standing out so far. "), "These are provisional, and their places rough, until the scan ends."),
    h(".crops.little", early.map((each, rank) => h("a.crop", { href: `/api/frames/${each.frame}`, target: "_blank", title: `About ${each.lat.toFixed(5)}, ${each.lon.toFixed(5)}` },
      h("img", { src: each.jpeg, alt: `From ${each.name}` }), h("span.name", `${String.fromCharCode(65 + rank)} · ${each.name}`)))),
  ]);
  return h(".stack.padded",
    card("Photos", progress("scan", "The scan was stopped. Scan the same folder to go on from there."), sofar, outcome(), when(() => !scanning(), scanForm())),
    areaCard(), ringsCard(), baseMapCard(),
    live(() => state.search.folder, (folder) => h("p.small", `Kept in ${folder}. `, h("a", { href: "#welcome" }, "Open another search"))));
}

export function update() {
  if (!scanning()) early = [];
  else if (Date.now() - askedMs > PREVIEW_MS) {
    askedMs = Infinity;
    get("/provisional").then((found) => {
      early = found;
      if (!isPlaced()) fit(found.map((each) => [each.lat, each.lon]));
      redraw();
    }, () => {}).finally(() => (askedMs = Date.now()));
  }
  const places = early.map((each) => [each.lat, each.lon]);
  keep("provisional", places.length > 0 && places, () => L.featureGroup(places.map((at, rank) => pin(at, h(".pin.early", h("span", String.fromCharCode(65 + rank)))))));
}
