// Pieces that several pages use.

import { get, job, post, state } from "./api.js";
import { attempt, button, check, copy, count, field, fill, form, h, icon, iconButton, live, number, pointAt, redraw, select, sheet, submit, text, when } from "./dom.js";
import { NO_FLY, pickOne, typed } from "./map.js";

const NOTATIONS = [["dd", "Decimal degrees"], ["ddm", "Degrees, minutes"], ["utm", "UTM"], ["mgrs", "MGRS / USNG"]];
export const TARGETS = [["person", "A missing person"], ["fawn", "Fawns (thermal)"], ["0.5", "Small objects, about 0.5 m"], ["4", "Vehicles or boats, about 4 m"]];
export const DRAWINGS = ".geojson,.json,.kml,.kmz,.gpx,.shp,.zip,.gpkg";
const TERRAIN = ".tif,.tiff,.hgt,.asc,.dt0,.dt1,.dt2,.zip";

/** The team's notation, for every page and every export. */
export function notationSelect(notation) {
  const offered = [...NOTATIONS, ...(isGrid(notation) ? [[notation, notation.toUpperCase()]] : []), ["", "National grid…"]];
  return select("", offered, { value: notation, ariaLabel: "Format of positions", onchange: ({ target }) => {
    if (target.value) return attempt(() => post("/prefer", { notation: target.value }));
    target.value = notation;
    const close = sheet("National grid", h(".padded", form(async (values) => (await post("/prefer", values), close()),
      field("Its EPSG code", text("notation", { required: true }), "Such as 27700 in Great Britain, or 2056 in Switzerland."), submit("Use it"))));
  } });
}

const isGrid = (notation) => notation.startsWith("epsg:");

/** A position in the team's notation. `written` has it in each. */
export function coordinates(written, remark = "") {
  return live(() => state.search.notation, (notation) => h(".coordinates",
    h(".row", h("output", written[notation] ?? written.dd), iconButton("copy", "Copy the position", () => copy(written[notation] ?? written.dd))),
    h(".row.small", notationSelect(notation), `${isGrid(notation) && written[notation] ? "National grid" : "WGS 84"}${remark}`)));
}

/** Choose on the laptop's disks. `want` is "photos", "folder", "search", or the endings of a file. */
export function browse(title, want, take, from = "") {
  const endings = want.startsWith(".") ? want : "", files = want === "photos" ? ".jpg,.jpeg,.tif,.tiff,.png,.mp4,.mov,.m4v,.mkv,.ts,.mts,.avi" : endings;
  const path = text("", { ariaLabel: "Path", onkeydown: ({ key }) => key === "Enter" && attempt(() => go(path.value)) });
  const [places, up, list, foot] = [h(".places"), h("div"), h(".entries"), h("footer")];
  const close = sheet(title, [h(".stack.padded", places, h(".row", up, path)), list, foot]);
  const choose = async (entry) => (await take(entry.path), close());

  async function go(to) {
    const { chosen, here, up: parent, places: starts, listing } = await get("/folders", { path: to, endings: files });
    if (chosen.kind === "file" && files) return choose(chosen);
    const final = (entry) => entry.kind === "file" || (want === "search" && entry.kind === "search");
    const found = [listing.photos && count(listing.photos, "photo"), listing.videos && count(listing.videos, "video")].filter(Boolean);
    path.value = here.path;
    fill(places, starts.map((entry) => button(entry.name, () => go(entry.path), ".chip", { title: entry.path })));
    fill(up, parent && button([icon("left"), "Up"], () => go(parent)));
    fill(list, listing.entries.map((entry) => button(
      [icon({ folder: "start", search: "map", file: "file" }[entry.kind]), h("span", entry.name), entry.kind === "search" && h("span.badge", "Search")],
      () => (final(entry) ? choose(entry) : go(entry.path)), ".entry")), !listing.entries.length && h("p.small.padded", "Nothing here to choose.")).scrollTop = 0;
    const usable = want === "search" ? here.kind === "search" : !endings;
    fill(foot, h("span.small", want === "photos" && `${found.join(" and ") || "No photos"} here. Folders inside are scanned too.`),
      usable && button(want === "search" ? "Open this search" : "Use this folder", () => choose(here), ".primary"));
  }
  return go(from).catch(() => go(""));
}

export function pathField(label, name, want, hint, props = {}) {
  const input = text(name, props);
  const choose = button("Browse…", () => browse(label, want, (path) => ((input.value = path), input.dispatchEvent(new Event("input"))), input.value));
  return h(".field", h(".row.bottom", h("label", h("span", label), input), choose), hint && h("small", hint));
}

/** A position that is typed in any notation, or pressed on the map. */
export function placeField(label, name, onplace, props = {}) {
  const input = text(name, { placeholder: "46.57, 8.41 or UTM or MGRS", ...props });
  input.onchange = () => input.value.trim() && attempt(async () => onplace((await get("/place", { text: input.value })).at, true));
  const choose = button([icon("pin"), "On map"], () => pickOne(`Press the ${label.toLowerCase()}.`, (at) => {
    input.value = typed(at);
    onplace([at.lat, at.lng], false);
  }));
  return h(".field", h(".row.bottom", h("label", h("span", label), input), choose));
}

/** The progress of a job of this kind, or else how it ended, unless the page `saysItself` what went wrong. */
export function progress(kind, stopped, saysItself = () => false, current = () => job(kind), cancel = "/cancel") {
  return [
    when(() => current()?.state === "running", h(".progress",
      live(() => current()?.step, ([stage, done, total] = []) => [
        h(".row.spread", h("b", stage), total > 0 && h("span.small", `${done} of ${total}`)),
        h("progress", total > 0 ? { max: total, value: done } : {}),
      ]),
      kind !== "flight" && live(() => current()?.cancelling, (going) => button(going ? "Stopping…" : "Cancel", () => post(cancel), "", { disabled: going })))),
    live(() => [current()?.id, current()?.state], ([, ended]) => {
      if (!ended || ended === "running" || saysItself()) return null;
      const notice = h(`p.notice.${{ done: "good", failed: "fault", cancelled: "warn" }[ended]}`, current().message || stopped);
      if (ended === "failed") requestAnimationFrame(() => {
        pointAt(document.getElementById("panel"), current()?.field);
        notice.scrollIntoView({ block: "nearest" });
      });
      return notice;
    }),
  ];
}

/** One terrain file, or several tiles with a bar between their paths. */
export function terrainField() {
  const input = text("dem", { placeholder: "The prepared terrain, if any" }), last = () => input.value.split("|").at(-1).trim();
  const choose = (label, before) => button(label, () => browse("Terrain file", TERRAIN, (path) => ((input.value = before() + path), input.dispatchEvent(new Event("input")), redraw()), last()));
  return h(".field", h(".row.bottom", h("label", h("span", "Terrain file"), input), choose("Browse…", () => "")),
    when(() => input.value.trim(), h(".row", choose("Add another tile…", () => `${input.value} | `))));
}

export const takeoffField = () => field("Launch elevation (m)", number("takeoff_m", { placeholder: "From the terrain file" }));

function zoneRow({ name }, index) {
  const remove = () => confirm(`Remove the no-fly zones of ${name}? Later plans and flights may enter them.`) && post("/no-fly/remove", { index, name });
  return h("li", h("span", h("i.stroke", { style: { borderColor: NO_FLY } }), ` No-fly: ${name}`), button("Remove", remove));
}

/** What a plan and a flight both need to know of the ground. The search keeps the zones and the heights. */
export const groundFields = () => [
  live(() => state.news.districts.prepared.length > 0, (some) => h("p.small", some ? "The route follows the prepared terrain, unless you give your own."
    : ["The route must keep clear of rising ground. Fetch the terrain on ", h("a", { href: "#start" }, "Start"), ", or give your own."])),
  terrainField(),
  check("The ground is level with the launch point, so no terrain file is needed", { name: "flat" }),
  live(() => state.search.heights, ({ obstacle_m: obstacle, ceiling_m: ceiling }) => h(".pair",
    field("Tallest obstacle (m)", number("obstacle_m", { value: obstacle, min: 0 })), field("Ceiling (m)", number("ceiling_m", { value: ceiling })))),
  live(() => state.search.no_fly, (zones) => zones.length > 0 && h("ul.rows", zones.map(zoneRow))),
];

/** The rarer options of the same kind. Zones that the search has taken in leave their field, so that they can be removed. */
export const moreGroundFields = () => [
  live(() => state.search.no_fly, () => pathField("No-fly zones", "no_fly", DRAWINGS, "They add to those that the search keeps.")),
  takeoffField(), check("A return may pass over the ceiling, after a lost link, to search steeper ground", { name: "return_over_ceiling" }),
];

/** Each segment's POA, POD and POS. The last row is all other ground. */
export function segmentTable({ segments, outside }) {
  const heads = [["Segment"], ["Seen", "The share in any photo"], ["POA", "Probability of area, before the search"], ["POD", "Probability of detection"],
    ["POS", "Probability of success: POA times POD"], ["POA if no alert is real", "What is left after this search"]];
  const rows = [...segments.map((row) => [row.name, row.seen, row.poa, row.pod, row.pos, row.poa_after]), outside && ["Everywhere else", "", outside.poa, "", "", outside.poa_after]];
  return h("table", h("tr", heads.map(([head, title]) => h("th", { title }, head))), rows.map((row) => row && h("tr", row.map((cell) => h("td", cell)))));
}

export const nothingYet = (words) => h(".empty", icon("start"), h("p", words), h("a.button.primary", { href: "#start" }, "Go to Start"));
