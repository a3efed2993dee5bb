// The frame round every page: the tabs, the strips that must always show, and the keys.

import { liveStrips, waiting, watching } from "./alerts.js";
import { PAGE, busy, flight, get, onChange, poll, post, state, tally } from "./api.js";
import { attempt, button, count, field, fill, form, h, icon, link, live, redraw, sheet, submit, text, toast, topSheet, when } from "./dom.js";
import { caltopoWarning } from "./pages/caltopo.js";
import { flightStrip } from "./pages/cockpit.js";
import { logStrips } from "./log.js";
import { showMap } from "./map.js";
import * as exportPage from "./pages/export.js";
import * as fly from "./pages/fly.js";
import * as livePage from "./pages/live.js";
import * as overview from "./pages/overview.js";
import * as plan from "./pages/plan.js";
import * as review from "./pages/review.js";
import * as start from "./pages/start.js";
import * as sweep from "./pages/sweep.js";
import * as welcome from "./pages/welcome.js";

const PAGES = { start, map: overview, review, plan, fly, live: livePage, export: exportPage, sweep };
const TAB_OF = { sweep: "review" }; // the pages that have no tab of their own
const byId = (id) => document.getElementById(id);
const tabs = {};
let built = {}, key, current, jobBefore;

function route() {
  if (key !== state.search?.key) {
    if (key) history.replaceState(null, "", "/");
    [key, built, current] = [state.search?.key, {}, null];
    if (key && localStorage.reviewer) attempt(() => sign(localStorage.reviewer));
  }
  const [asked, argument] = location.hash.slice(1).split("/");
  let name = Object.hasOwn(PAGES, asked) || asked === "welcome" ? asked : watching() ? "live" : state.search?.result ? "map" : "start";
  if (!state.search) name = "welcome";
  else if (name !== asked) history.replaceState(null, "", `#${name}`);
  const page = PAGES[name] ?? welcome;
  if (name !== current) {
    while (topSheet()) topSheet().close();
    PAGES[current]?.leave?.();
    state.reviewing = null;
    document.body.dataset.page = current = name;
    document.body.classList.toggle("opened", Boolean(state.search));
    document.title = state.search ? `${state.search.name} · skysift` : "skysift";
    for (const [each, tab] of Object.entries(tabs)) tab.setAttribute("aria-current", each === (TAB_OF[name] ?? name) ? "page" : "false");
    fill(byId("panel"), name === "welcome" ? page.build() : (built[name] ??= page.build())).scrollTop = 0;
    fill(byId("toasts"));
  }
  showMap(name, page.onGround);
  page.update?.(argument);
}

/** A job that ends while another page is showing says so there. */
function announce() {
  const job = state.news.job, home = { scan: "start", plan: "plan", flight: "fly" }[job?.kind];
  if (job && jobBefore?.id === job.id && jobBefore.state === "running" && job.message && current !== home) {
    toast(job.message, job.state === "failed" ? "fault" : "note", link("Show", `#${home}`));
  }
  jobBefore = job;
}

/** Put the reviewer's name to this page's verdicts, in the search's record. */
const sign = (name) => post("/reviewer", { page: PAGE, name });

function askName() {
  const close = sheet("Who is reviewing?", h(".padded", form(async ({ name }) => {
    await sign(name);
    localStorage.reviewer = name;
    close();
  }, field("Your name or call sign", text("name", { required: true, maxLength: 60, value: localStorage.reviewer ?? "" }), "It goes with your verdicts in the record of the search."), submit("Save"))));
}

async function showPhones() {
  const phones = await get("/phones");
  sheet("Use a phone", h(".stack.padded", phones.length ? [
    h("p", "Put the phone on this laptop's network, and scan a code with its camera."),
    h(".codes", phones.map(({ address, code }) => h("figure", h("img", { src: code, alt: "QR code" }), h("figcaption", address)))),
    h("p.notice.warn", "Whoever has the code can see the search and fly the drone, until the console stops. Use a network that only your team is on."),
  ] : [
    h("p", "This console is closed to other devices. To let a phone in, stop it and start it again with:"),
    h("p", h("code", "skysift view --phone")),
  ]));
}

function strips() {
  const outside = () => busy() && !flight() && current !== { scan: "start", plan: "plan", flight: "fly" }[state.news.job.kind];
  return [
    live(() => state.lost, (lost) => lost && h(".strip.fault", { role: "alert" },
      "No contact with the console. What you see may be old, and nothing is saved until contact returns.", flight() && " Orders will not arrive: use the drone's own controller.")),
    when(() => state.news.stopping, h(".strip.warn", "The console is stopping.")),
    live(() => state.news.gone, (folder) => folder && h(".strip.fault", { role: "alert" },
      h("span", `The search is no longer in ${folder}. Its folder was moved or renamed, or its drive was removed. Put it back, or open it where it is now.`),
      link("Open…", "#welcome"))),
    live(() => state.refusal, (why) => why && h(".strip.fault", { role: "alert" }, `What you see may be old. ${why}`)),
    live(() => !state.news.gone && state.news.fault, (fault) => fault && h(".strip.warn", `The search's maps or files are not up to date. ${fault}`)),
    live(() => state.search?.rehearsal_of, (path) => path && h(".strip", h("span", "This is a rehearsal."), button("Back to its search", () => post("/open", { path })))),
    flightStrip(),
    liveStrips(),
    logStrips(),
    caltopoWarning(),
    live(() => outside() && state.news.job.step, (step) => step && h(".strip", `${step[0]}${step[2] ? `: ${step[1]} of ${step[2]}` : "…"}`)),
    live(() => !busy() && current !== "start" && state.search?.unread.reduce((sum, { frames }) => sum + frames, 0), (frames) => frames > 0 && h(".strip.warn",
      h("span", `${count(frames, "frame")} not read: a scan did not finish.`), link("Show", "#start"))),
    when(() => state.search?.unfinished && !busy() && !state.news.updating, h(".strip.warn",
      h("span", "Some frames were read, but are not on the map yet."), button("Add them", () => post("/finish")))),
  ];
}

for (const name of Object.keys(PAGES).filter((each) => !TAB_OF[each])) {
  const open = { review: () => tally("alert") + tally("marked"), live: () => waiting().length }[name];
  const badge = open && live(open, (n) => n > 0 && h("span.count", n > 999 ? "999+" : n));
  tabs[name] = h("a", { href: `#${name}` }, icon(name), h("span", name[0].toUpperCase() + name.slice(1)), badge);
}
fill(byId("tabs"), Object.values(tabs));
fill(byId("strips"), strips());
fill(byId("top"),
  h("a.brand", { href: "#welcome", title: "Open another search" }, h("img", { src: "/static/icon.svg", alt: "" }),
    live(() => state.search?.name, (name) => h("b", name ?? "skysift"))),
  when(() => state.search?.simulated, h("span.badge.simulated", "Simulated")),
  live(() => Boolean(state.search) && (localStorage.reviewer ?? "Your name"), (name) => name && button(h("span", name), askName, ".reviewer", { title: "Who is reviewing" })),
  when(() => state.news.local, button([icon("phone"), "Phone"], showPhones, ".phone")));

addEventListener("hashchange", () => (route(), redraw()));
addEventListener("keydown", (event) => {
  if (event.key === "Escape" && topSheet()) return topSheet().close();
  if (event.altKey || event.ctrlKey || event.metaKey || event.target.matches("input, textarea, select")) return;
  const onkey = topSheet() ? topSheet().onkey : PAGES[current]?.onKey;
  if (onkey?.(event)) event.preventDefault();
});
document.addEventListener("visibilitychange", () => document.hidden || poll());
onChange(route);
onChange(announce);
poll();
