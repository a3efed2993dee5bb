// Planning the next flight.

import { busy, get, job, post, state } from "../api.js";
import { attempt, card, check, clock, field, figure, fill, form, h, icon, link, live, more, number, select, submit, toast, when } from "../dom.js";
import { centre, COLOURS, fit, isNear, isPlaced, keep, L, map, onMap, pin, typed } from "../map.js";
import { groundFields, moreGroundFields, placeField, progress, TARGETS } from "../parts.js";

const APPS = [[".kmz", "DJI app (.kmz)"], [".csv", "Litchi (.csv)"], [".plan", "QGroundControl (.plan)"], [".waypoints", "Mission Planner (.waypoints)"]];
const PATTERNS = [["", "The best route"], ["lawnmower", "Lawnmower"], ["square", "Expanding square"], ["spiral", "Spiral"], ["contour", "Along the contours"]];
const EXACT_ZOOM = 15; // from farther out, a press may miss by enough to change the launch point's height
let launch, launchInput, fitted, rough;

const percent = (share) => (share > 0 && share < 0.0005 ? "<0.1%" : `${(100 * share).toFixed(1)}%`);

const written = (at) => at.map((degrees) => degrees.toFixed(6)).join(", ");
const pads = (plan) => [...new Map(plan.legs.map((leg) => [leg.drone, leg.line[0]]))];

export function aircraftSelect(unnamed, test = () => true) {
  const node = select("aircraft", [["", unnamed]]);
  attempt(async () => fill(node, node.firstChild, (await get("/aircraft")).filter(test).map(({ key, name }) => h("option", { value: key }, name))));
  return node;
}

function result([plan, changed]) {
  const url = (name) => `/api/plans/${plan.number}/${encodeURIComponent(name)}`, missions = plan.files.filter((name) => !/\.(html|geojson)$/.test(name));
  const stroke = (colour, dashed) => h(dashed ? "i.stroke.dashed" : "i.stroke", { style: { borderColor: colour } });
  return card(`Plan ${plan.number}`,
    state.search.simulated && h("p.notice.warn", "This search is simulated. Do not fly this plan."),
    changed.length > 0 && h("p.notice.warn", h("b", "Out of date. "), `Changed since it was made: ${changed.join(", ")}. Make a new plan.`),
    h(".figures", figure(percent(plan.pos), [stroke(COLOURS[0]), "POS, this route"]),
      plan.pattern && figure(percent(plan.pattern[1]), [stroke("#fff", true), `POS, ${plan.pattern[0]} pattern`])),
    h("p.small", plan.kind !== "optimised" && h("b", `This route is the ${plan.kind} pattern. `), `${plan.basis} ${plan.aircraft}, ${Math.round(plan.height_m)} m above the ground. Made ${plan.made}.`),
    plan.pod_note && h("p.small", `Afterwards, the POD over all flights will be ${percent(plan.pod)}. ${plan.pod_note}`),
    h("ul.rows", plan.legs.map((leg, index) => h("li", h("span", h("b", leg.name), h("br"), h("small",
      `${clock(leg.duration_s)} min · ${(leg.distance_m / 1000).toFixed(1)} km · return at ${Math.round(leg.return_height_m)}\u00a0m`, plan.legs.length > 1 && ` · take off at ${clock(leg.start_s)}`, pads(plan).length > 1 && ` from ${written(leg.line[0])}`)),
    link([icon("export"), "Mission"], url(missions[index]), ".primary", { download: missions[index], title: missions[index] })))),
    h(".notice.warn", h("b", "Before you fly"), h("ul", [...plan.before_flight.split("\n"), ...plan.notes].map((note) => h("li", note)))),
    h(".row.wrap", plan.files.filter((name) => !missions.includes(name)).reverse().map((name) => (name.endsWith(".html")
      ? [link("Pilot's briefing", url(name), "", { target: "_blank", rel: "noopener" }), link([icon("export"), "Download the briefing"], url(name), "", { download: name })]
      : link("Route for CalTopo", url(name), "", { download: name })))));
}

function place(at, wasTyped) {
  launch = at;
  if ((rough = !wasTyped && map.getZoom() < EXACT_ZOOM)) {
    centre(at, EXACT_ZOOM + 1);
    toast("Every height is measured from the launch point. Press again to move it, or type its position.");
  }
  if (wasTyped && !(isNear() && map.getBounds().contains(onMap(at)))) centre(at, isNear() ? null : 16);
  update();
}

export function build() {
  launch = state.search.plan?.legs[0].line[0];
  fitted = rough = null;
  const launchField = placeField("Launch point", "launch", place, { required: true, value: launch ? written(launch) : "" });
  launchInput = launchField.querySelector("input");
  const planning = () => job("plan")?.state === "running";
  return h(".stack.padded",
    live(() => state.search.plan && [state.search.plan, state.search.since_plan], (now) => now && result(now)),
    card("Plan the next flight", form((values) => post("/plan", values),
      launchField,
      when(() => !(state.search.result || state.search.area.length || state.search.rings), field("Search within (m)", number("within_m", { value: 300, min: 20, max: 5000 }),
        "Of the launch point, evenly. To search other ground, draw an area or set the last known point on Start.")),
      h(".pair", field("Batteries, each drone", number("batteries", { value: 1, min: 1, max: 20, step: 1 })), field("Minutes a battery", number("minutes", { placeholder: "Automatic" }))),
      h(".pair", field("Aircraft", aircraftSelect("Choose, or as in the photos")), field("Flown with", select("ending", APPS))),
      when(() => !state.search.result, field("Looking for", select("target", TARGETS))),
      check("Thermal camera alone, as at night", { name: "thermal" }), check("Under trees: thermal, with close photos and lanes", { name: "forest" }),
      groundFields(),
      more("More options",
        h(".pair", field("Drones", number("drones", { value: 1, min: 1, max: 8, step: 1 })), field("Height (m)", number("height_m", { placeholder: "Automatic" })),
          field("Wind (m/s)", number("wind_m_s", { min: 0 })), field("Wind from (°)", number("wind_from_deg")),
          field("Route", select("pattern", PATTERNS)), field("Seconds to plan for", number("seconds", { placeholder: "10 to 20" }))),
        field("Pads of the other drones", h("textarea", { name: "pads", rows: 1, placeholder: "Automatic", spellcheck: false }), "One position to a line, over 30 m apart. Drone 1 takes off from the launch point."),
        moreGroundFields()),
      when(() => !planning(), live(busy, (held) => Object.assign(submit("Make the plan"), { disabled: held })))),
    progress("plan", "Planning was stopped.")));
}

/** The first press on the map needs no button, nor does one that corrects a rough one. */
export function onGround(at) {
  if ((launch && !rough) || !isPlaced()) return;
  launchInput.value = typed(at);
  place([at.lat, at.lng], false);
}

export function update() {
  const plan = state.search.plan;
  const others = plan ? pads(plan).filter(([drone]) => drone > 1) : [];
  keep("launch", launch && [launch, others], () => L.featureGroup([pin(launch, h(".label.spot", "Launch")), ...others.map(([drone, at]) => pin(at, h(".label.spot", `Pad ${drone}`)))]));
  if (plan && fitted !== plan.number) {
    [fitted, rough] = [plan.number, false];
    fit([...plan.legs.flatMap((leg) => leg.line), ...(state.search.result?.corners ?? [])]);
    document.getElementById("panel").scrollTop = 0;
  }
}
