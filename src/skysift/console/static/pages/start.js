// Scanning photos into the search.

import { backlog, busy, job, post, state } from "../api.js";
import { button, card, count, field, form, h, link, live, more, number, redraw, select, submit, text, toast, when } from "../dom.js";
import { browse, pathField, progress, takeoffField, TARGETS, terrainField } from "../parts.js";
import { areaCard, ringsCard } from "./area.js";
import { districtsCard } from "./districts.js";
import { clothingCard } from "./clothing.js";
import { earlyAlerts, updateEarly } from "./early.js";

const DETECTORS = [["", "Automatic"], ["anomaly", "Anything unusual"], ["person", "People, in colour"], ["person-thermal", "People, in thermal"]];

const scanning = () => job("scan")?.state === "running";

const ORDERS = [["", "As they say"], ["lat-lon", "Latitude first"], ["lon-lat", "Longitude first"]];
const GUESS = "A rough guess will do, since their overlap refines it.";
const slot = () => `folder ${state.search.key}`; // a failed scan is tried again from the same folder, even after a reload
/** Whether the scan that this page asked for met photos that give no height. */
const lacksHeight = () => job("scan")?.field === "height_m" && /no height/.test(job("scan").message) && sessionStorage.getItem(slot()) !== null;
let resume;

/** What is looked for. Every frame of a search is scored for the same thing, so the first frame fixes it. */
function targetFields() {
  const fixed = ({ name, colour, detector }) => h("p.small", h("b", `Looking for: ${TARGETS.find(([value]) => value === name)?.[1].toLowerCase() ?? name}`),
    colour ? `, by the colour ${colour}. ` : `, with the detector “${DETECTORS.find(([value]) => value === detector)?.[1] ?? detector.replace("person+anomaly", "People, and anything unusual")}”. `,
    "To look for something else, ", h("a", { href: "#welcome" }, "make another search"), ".");
  return [
    live(() => state.search.target && state.search.looking_for, (chosen) => chosen && fixed(chosen)),
    when(() => !state.search.target, field("Looking for", select("target", TARGETS))),
  ];
}

function scanForm() {
  const folder = pathField("Folder of photos or video", "path", "photos", "Straight from the card will do. Nothing in it is changed.", { required: true, value: sessionStorage.getItem(slot()) ?? "" });
  const path = folder.querySelector("input"), height = field("Height (m)", number("height_m")), heightHome = h("div", height);
  const corrections = h(".stack",
    h("p.small", "Only if this folder's tags lack these, or have them wrong. They hold for every photo in it, and all but the terrain file are cleared for the next folder."),
    h(".pair", heightHome, field("Heading (°)", number("heading_deg")), field("Camera pitch (°)", number("pitch_deg", { placeholder: "-90" })),
      field("Focal length (35 mm)", number("focal_mm")), field("Order in a video's subtitles", select("coordinate_order", ORDERS))),
    pathField("Flight log", "log", ".csv,.tlog,.klv", "From Airdata, Litchi or a MAVLink ground station. It gives the positions and camera angles that the pictures lack."),
    field("Seconds from the camera's clock to the log's UTC", number("clock_offset_s", { placeholder: "-7200 for UTC+2" })),
    terrainField(), field("Launch point, with a terrain file", text("launch")), takeoffField());
  const options = more("More options", when(() => !state.search.target, field("Detector", select("detector", DETECTORS)),
    field("Detect one colour only", text("colour", { placeholder: "orange, or #ff7a00" }), "Nothing else is then looked for. For clothes, use “What the subject wears”.")), corrections);
  const inputs = [...corrections.querySelectorAll("[name]")];
  let sentFor = null; // the folder that the corrections went with

  /** What was said of one folder's tags is never sent with another's. */
  function forget() {
    for (const input of inputs) if (input.name !== "dem") input.value = "";
    sentFor = null;
  }
  const scan = async (values) => {
    sessionStorage.setItem(slot(), values.path);
    await post("/scan", values);
    sentFor = values.path;
    document.getElementById("panel").scrollTop = 0;
  };
  path.addEventListener("input", () => (sentFor !== null && path.value !== sentFor && forget(), redraw()));
  resume = ({ path: from, ...asked }) => {
    path.value = sentFor = from;
    for (const input of inputs) input.value = asked[input.name] ?? "";
    options.open = inputs.some((input) => input.value);
    if (state.search.target) node.requestSubmit();
    else toast("Check what to look for, and press Scan.");
  };
  const asksHeight = live(() => lacksHeight() && path.value === sessionStorage.getItem(slot()) && job("scan").state, (asked) => {
    if (!asked) return void heightHome.append(height);
    requestAnimationFrame(() => height.querySelector("input").focus());
    return h(".notice.warn.stack", h("span", asked === "failed" ? `These photos do not say how high they were taken. ${GUESS}`
      : `Some photos were skipped, as they do not say how high they were taken. ${GUESS} It will stand for every photo in this folder.`), height);
  });
  const node = form(scan, folder, targetFields(), asksHeight, options,
    live(() => job("scan")?.state === "done" && job("scan").id, (done) => void (done && sentFor !== null && forget())),
    live(busy, (held) => Object.assign(submit("Scan", state.search.result ? "" : ".primary"), { disabled: held })));
  return node;
}

/** The photos that a stopped scan did not reach. */
function unread() {
  return live(() => !busy() && state.search.unread, (scans) => scans && scans.map(({ frames, request }) => h(".notice.warn.stack",
    h("span", h("b", `${count(frames, "frame")} not read`), ` in ${request.path}. Nobody has looked at what they show.`),
    h(".row.wrap", button("Scan the rest", () => resume(request), ".primary"), button("Leave them out", () => post("/unread/leave", { path: request.path }))))));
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
  return h(".stack.padded",
    card("Photos", progress("scan", "The scan was stopped.", () => lacksHeight() && job("scan").state === "failed"), unread(), earlyAlerts(), outcome(), when(() => !scanning(), scanForm())),
    districtsCard(true), areaCard(), ringsCard(), clothingCard(), baseMapCard(),
    live(() => state.search.folder, (folder) => h("p.small", `Kept in ${folder}. `, h("a", { href: "#welcome" }, "Open another search"))));
}

export const update = () => updateEarly(scanning());
