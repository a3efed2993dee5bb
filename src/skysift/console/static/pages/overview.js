// The map's page: its layers, how well the ground was searched, and the looks at any place.

import { backlog, changed, finds, get, state, tally } from "../api.js";
import { button, card, check, count, figure, form, h, link, live, sheet, submit, text, toast, when } from "../dom.js";
import { command, undo } from "../log.js";
import { centre, keep, pin, shown, SIGNS, typed } from "../map.js";
import { coordinates, nothingYet, segmentTable } from "../parts.js";
import { crops } from "../views.js";
import { coverTools } from "./cover.js";

const COLOURINGS = [["probability", "Probability"], ["pod", "POD"], ["cover", "Cover"], ["none", "Photos only"]];
const LAYERS = [["photos", "Photos"], ["candidates", "Alerts and finds"], ["weaker", "Other candidates"], ["segments", "Segments"], ["routes", "Planned route"], ["tracks", "Flight tracks"], ["footprints", "Footprints"]];
const KEY = [["alert", "alert"], ["weak", "weaker"], ["found", "found"], ["clue", "clue"], ["marked", "marked"], ["test-object", "test object"], ["dismissed", "dismissed"]];

async function layTestObject(at) {
  const { near } = await command("/test-object", { at }, "a test object");
  const hint = near ? ` Alert ${near[0]} is ${near[1].toFixed(1)} m away; if that is it, undo this and call the alert a test object.` : "";
  toast(`Test object noted.${hint}`, near ? "fault" : "note", button("Undo", undo));
}

async function showLooks(words) {
  const looks = await get("/looks", { text: words }), seen = looks.views.length;
  keep("chosen", looks.at, () => pin(looks.at, h(".ring")));
  const close = sheet(seen ? `${looks.more ? "The clearest " : ""}${count(seen, "photo")} of this ground` : "No photo shows this ground", h(".stack.padded.scroll",
    h(".row.spread.wrap", coordinates(looks.written), figure(looks.pod, "POD here")),
    seen > 0 && h("p.small", looks.pod_note),
    seen > 0 && [crops(looks, false), h(".row.spread.wrap", h("p.small", "North is up. Open a photo to mark something in it."),
      button("A test object lay here", async () => (await layTestObject(words), close())))]), { onclose: () => keep("chosen", false) });
  return looks.at;
}

export const onGround = (at) => state.search.result && showLooks(typed(at));

function flightNote(flight) {
  const metres = (value) => `${Math.round(value)} m`;
  return h("li", h("span", h("b", `Flight ${flight.number}`), ` · ${count(flight.frames, "frame")} from ${metres(flight.height_m)}`, h("br"), h("small",
    flight.seen_from_m && `A known target was seen from ${metres(flight.seen_from_m)}. `,
    flight.missed_from_m && h("b", `A known target was missed from ${metres(flight.missed_from_m)}. `),
    flight.fly_below_m && h("b", `The target is too small in these photos: fly below ${metres(flight.fly_below_m)}. `),
    flight.out_of_scale && h("b", "These photos were searched with a wrong height: scan them again. "),
    flight.warnings.map((warning) => h("b", `${warning} `)),
    `The POD is lowered for a ${flight.blind} chance that the light hid targets from the detector.`)));
}

function summary([result, alerts, left, found]) {
  return [
    found.map((id) => link(`★ Found: candidate ${id}`, `#review/${id}`, ".found")),
    h(".figures", figure(`${result.seen_ha.toFixed(result.seen_ha < 10 ? 2 : 0)} ha`, "in the photos"), figure(result.pod, alerts ? "POD there, so far" : "POD there"),
      result.elsewhere && figure(result.elsewhere[0], `chance it is ${result.elsewhere[1]}${alerts ? ", so far" : ""}`)),
    left && link(`Review ${left}`, "#review", ".primary"),
    result.pod_warning && h("p.notice.warn", result.pod_warning),
    result.flights.filter((flight) => flight.doubted).map((flight) =>
      h("p.notice.warn", `The height of flight ${flight.number} is probably too great, so its photos and alerts may be far out of place.`)),
    h("p.small", result.pod_note),
    alerts > 0 && h("p.small", "The POD is provisional until every alert is reviewed."),
    result.behind && h("p.notice.warn", "These figures do not yet include the latest photos, finds or test objects."),
  ];
}

function tables(result) {
  return [
    card("How well it was searched",
      segmentTable(result),
      result.segments.map((row) => h("p.small", h("b", `${row.name}: `), row.note)),
      h("p.small", "Report these PODs, in which ground in no photo counts as 0. POD is the chance that a target keeping still would have raised an alert, or been marked in the sweep. No ground is cleared. The last column counts only the ground searched; the chance at the top of this page also counts clues and open alerts."),
      h(".row", link("Sweep the ground", "#sweep"))),
    card("Where the subject may be", h("p.small", `Assumed before flying: ${result.prior}.`)),
    card("Flights", h("ul.rows", result.flights.map(flightNote))),
  ];
}

export function build() {
  const choose = (name, value) => ((shown[name] = value), changed()), result = () => state.search.result;
  return [
    live(() => state.search.unflown, (table) => table && h(".padded", card("Before any flight", segmentTable(table)))),
    when(() => !result(), nothingYet("There are no photos on the map yet.")),
    when(result, h(".stack.padded",
      live(() => result() && [result(), tally("alert"), backlog(), finds()], (now) => now && summary(now)),
      card("",
        live(() => shown.colour, (now) => h(".switch", COLOURINGS.map(([name, label]) => button(label, () => choose("colour", name), "", { "aria-pressed": name === now })))),
        when(() => shown.colour === "cover", coverTools()),
        h(".pair.tight", LAYERS.map(([name, label]) => check(label, { checked: shown[name], onchange: ({ target }) => choose(name, target.checked) }))),
        h("p.key", KEY.map(([status, label]) => h("span", h(`i.${status}`, SIGNS[status]), label))),
        live(() => state.search.unsent.alert, (n) => n > 0 && h("p.small", `The ${count(n, "least likely alert")} come onto the map as others are reviewed.`)),
        h("p.small", "Press any ground to see each photo of it, or type a position:"),
        form(async ({ at }) => centre(await showLooks(at)), h(".row", text("at", { required: true, ariaLabel: "Position", placeholder: "46.57, 8.41 or UTM or MGRS" }), submit("Show", "")))),
      live(result, (now) => now && tables(now)))),
  ];
}
