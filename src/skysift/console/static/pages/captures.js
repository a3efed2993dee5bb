// Marking the frames that were kept in flight, as a training set.

import { get, send } from "../api.js";
import { attempt, button, count, fill, h, icon, iconButton, sheet } from "../dom.js";
import { pictureMap } from "../views.js";
import { download } from "./export.js";

export async function showCaptures() {
  let captures = await get("/captures"), index = 0;
  if (!captures.length) {
    sheet("Photos taken in flight", h("p.padded", "There are none yet. In flight, press “Take a photo” or “Record”. Then mark the targets here, to train a detector on your own ground."));
    return;
  }
  const [title, node, foot] = [h("span"), h(".picture"), h("footer.wrap")];
  const turn = (by) => attempt(() => show((index + by + captures.length) % captures.length));
  const onkey = ({ key }) => key.startsWith("Arrow") && turn(key === "ArrowLeft" ? -1 : 1);
  sheet(title, [node, foot], { wide: true, onclose: () => picture.remove(), onkey });
  const picture = pictureMap(node);

  async function label(action, at) {
    captures = await send("/captures", { name: captures[index].name, action, at });
    marks();
  }

  function marks() {
    const { name, marks: places, empty } = captures[index], done = captures.filter((each) => each.empty || each.marks.length).length;
    title.textContent = `${name} (${index + 1} of ${captures.length})`;
    picture.marks.clearLayers();
    for (const at of places) picture.ring(at, ".new");
    fill(foot, h("span.small", `Press the middle of each target. ${count(done, "photo")} done.`), h(".row.wrap",
      places.length ? button("Remove the last mark", () => label("unmark", places.at(-1)))
        : button(empty ? "✓ No target here" : "No target here", () => label(empty ? "not-empty" : "empty"), "", { "aria-pressed": empty }),
      button([icon("export"), "Training set"], () => download("/training-set")),
      iconButton("left", "Previous photo", () => turn(-1)), iconButton("right", "Next photo", () => turn(1))));
  }

  async function show(next) {
    const image = h("img", { src: `/api/captures/${encodeURIComponent(captures[next].name)}` });
    await image.decode();
    index = next;
    picture.show(image, [image.naturalWidth, image.naturalHeight]);
    marks();
  }

  picture.onPress((at) => attempt(() => label("mark", at)));
  await show(0);
}
