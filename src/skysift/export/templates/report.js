const map = document.getElementById("map"), box = map.viewBox.baseVal;
const metresPerPixel = () => 1 / map.getScreenCTM().a;

function redraw() {
  const most = 140 * metresPerPixel(), power = 10 ** Math.floor(Math.log10(most));
  const length = power * [5, 2, 1].find((step) => step * power <= most), scale = document.getElementById("scale");
  map.style.setProperty("--px", metresPerPixel());
  scale.style.width = `${length / metresPerPixel()}px`;
  scale.textContent = `${+length.toPrecision(1)} m`;
}

function zoom(by, x = box.x + box.width / 2, y = box.y + box.height / 2) {
  Object.assign(box, { x: x + (box.x - x) * by, y: y + (box.y - y) * by, width: box.width * by, height: box.height * by });
  redraw();
}

for (const input of document.getElementsByName("layer")) {
  input.onchange = () => (document.getElementById("map-section").dataset.layer = input.value);
}
for (const button of document.querySelectorAll(".zoom button")) {
  button.onclick = () => {
    if (button.dataset.box) map.setAttribute("viewBox", button.dataset.box);
    zoom(+(button.dataset.zoom ?? 1));
  };
}
map.ondblclick = (event) => {
  const at = new DOMPoint(event.clientX, event.clientY).matrixTransform(map.getScreenCTM().inverse());
  zoom(0.5, at.x, at.y);
};
map.onpointermove = (event) => {
  if (event.buttons !== 1) return;
  const step = metresPerPixel();
  box.x -= event.movementX * step;
  box.y -= event.movementY * step;
};

const reveal = (card) => card.querySelectorAll("noscript").forEach((views) => (views.outerHTML = views.textContent));
const nearing = new IntersectionObserver((cards) => cards.forEach((card) => card.isIntersecting && reveal(card.target)), { rootMargin: "1500px" });
for (const card of document.querySelectorAll("article")) nearing.observe(card);
window.onbeforeprint = () => reveal(document);
window.onresize = redraw;
redraw();
