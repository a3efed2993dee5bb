// Where to search: the area's segments, and the last known point.

import { get, post, query, state } from "../api.js";
import { attempt, button, card, count, field, form, h, icon, iconButton, live, more, number, sheet, submit, text, when } from "../dom.js";
import { centre, fitSearch, isNear, isPlaced, keep, L, line, pick, pin, stopPicking } from "../map.js";
import { DRAWINGS, placeField } from "../parts.js";

function draw() {
  const corners = [], name = text("", { placeholder: "Name (optional)", ariaLabel: "Segment's name", maxLength: 60 });
  const weighted = state.search.area.some((segment) => segment.weight != null);
  const weight = number("", { placeholder: "Weight", ariaLabel: "Segment's weight", min: 0, hidden: !weighted });
  const show = () => keep("drawing", corners.length > 0 && corners, () => L.featureGroup([
    line(corners, "#ffd54a", {}, L.polygon), ...corners.map((at) => pin(at, h(".corner")))]));
  const finish = async () => {
    if (corners.length < 3) throw new Error("Press at least three corners on the map.");
    await post("/segments/add", { name: name.value, corners, weight: weight.value ? Number(weight.value) : null });
    stopPicking();
  };
  pick("Press each corner of the segment.", (at) => (corners.push([at.lat, at.lng]), show()),
    [name, weight, iconButton("undo", "Take back the last corner", () => (corners.pop(), show()), ".repeats"), button("Finish", finish, ".primary")],
    () => keep("drawing", false));
}

const undo = ([number, words]) => post("/area/undo", { number, words });
/** Takes back the latest change, if its words match `only`. */
export const undoButton = (only = /./) => live(() => state.search.last_change, (change) => change && only.test(change[1]) && h(".row",
  button([icon("undo"), "Undo"], () => undo(change), "", { "aria-label": `Undo ${change[1]}` }), h("span.small", change[1])));

async function importArea(name, data) {
  const send = async (replace) => (await post(`/segments/import${query({ name, replace })}`, data), fitSearch());
  const drawn = state.search.area.length;
  if (!drawn) return send(false);
  const answer = (replace) => async () => (await send(replace), close());
  const close = sheet(`Import ${name}`, h(".stack.padded", h("p", `The search area has ${count(drawn, "segment")} already. Add the file's segments to the area, or put them in its place? Either can be undone.`),
    h(".row.wrap", button("Add them", answer(false), ".primary"), button("Replace the area", answer(true)), button("Cancel", () => close()))));
}

/** What the area does to the probabilities. */
function role([some, weighted, otherPrior]) {
  const other = state.search.rings ? "the last known point" : "the prior";
  return some && h("p.small", !otherPrior ? `The subject is taken to be most likely inside it, ${weighted ? "by these weights" : "evenly"}.`
    : weighted ? `Both count: ${other} says how likely these segments are together, and inside them its probability is multiplied by each one's weight per hectare.`
      : `The area bounds the flying and names the segments. Where the subject may be comes from ${other} alone.`);
}

export function areaCard() {
  const file = h("input", { type: "file", accept: DRAWINGS, hidden: true });
  file.onchange = () => attempt(async () => {
    const [chosen] = file.files, copy = chosen && new Blob([await chosen.arrayBuffer()]);
    file.value = "";
    if (chosen) await importArea(chosen.name, copy);
  });
  const goTo = form(async ({ at }) => centre((await get("/place", { text: at })).at, 16),
    h(".row.bottom", field("To draw, first take the map to", text("at", { required: true, placeholder: "46.57, 8.41 or UTM or MGRS" })), submit("Go", "")));
  return card("Search area",
    live(() => state.search.area.map(({ name, weight }) => [name, weight]), (segments) => segments.length
      ? h("ul.rows", segments.map(([name, weight], index) => h("li", h("span", name, weight != null && h("small", ` weight ${weight}`)),
        iconButton("close", `Remove ${name}`, () => post("/segments/remove", { index, name })))))
      : h("p.small", "Optional. Each segment gets its own POD, and plans stay inside them. Import from CalTopo, KML or GPX, or draw.")),
    when(() => !isNear(), goTo),
    h(".row.wrap", when(isPlaced, button([icon("draw"), "Draw a segment"], draw)),
      button("Import…", () => file.click(), "", { title: "From a file: GeoJSON from CalTopo, KML, KMZ, GPX, a GeoPackage or a zipped shapefile" })), file,
    live(() => [state.search.area.length > 0, state.search.area.some((segment) => segment.weight != null), Boolean(state.search.rings || state.search.other_prior)], role),
    undoButton());
}

export function ringsCard() {
  const shares = [25, 50, 75, 95];
  const editor = (rings) => form(async (values) => {
    await post("/rings", { at: values.at, distances_m: shares.map((share) => values[share]) });
    keep("chosen", false);
  },
  placeField("Position", "at", (at, wasTyped) => {
    if (wasTyped) centre(at, isNear() ? null : 15);
    keep("chosen", at, () => pin(at, h(".label.spot", "Not set yet")));
  }, { required: true, value: rings?.written.dd ?? "" }),
  h("p.small", "Metres within which this share of such subjects are found, from your own tables:"),
  h(".four", shares.map((share, index) => field(`${share}%`, number(share, { required: true, min: 1, value: rings?.distances_m[index] ?? "" })))),
  h(".row", submit("Set", ""), rings && button("Remove", () => post("/prior/drop"))));
  return card("Last known point", live(() => [state.search.rings, state.search.other_prior], ([rings, other]) => [
    h("p.small", rings ? `${rings.written.dd}, with rings at ${rings.distances_m.join(", ")} m.` : "Optional. Ground near it becomes more likely."),
    more(rings ? "Change it" : "Set it", other && h("p.notice.warn", other.startsWith("weighted") ? `The search's prior, ${other}, would still count beside it.` : `This would replace the search's prior: ${other}.`), editor(rings))]));
}
