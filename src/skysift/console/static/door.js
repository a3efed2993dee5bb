// Trades the token in the address for a cookie, and takes it out of the address bar.

const RETRY_MS = 2000;
const atEntrance = location.pathname === "/enter";

function advise(first) {
  const how = ["127.0.0.1", "localhost"].includes(location.hostname)
    ? "Open the whole address that skysift printed in its terminal when it started. It changes with every start."
    : "Press Phone on the laptop's console, and scan its code with this phone's camera. It changes with every start.";
  document.getElementById("say").textContent = first + how;
}

/** Leave this tab's unsent commands where any tab of this browser that is let in will find them, and say so. */
function handOver() {
  const unsent = (storage) => Object.keys(storage).filter((slot) => slot.startsWith("outbox "));
  const commands = (storage, slot) => JSON.parse(storage.getItem(slot)) ?? [];
  for (const slot of unsent(sessionStorage)) {
    localStorage.setItem(slot, JSON.stringify([...commands(localStorage, slot), ...commands(sessionStorage, slot)]));
    sessionStorage.removeItem(slot);
  }
  const words = unsent(localStorage).flatMap((slot) => commands(localStorage, slot)).map((each) => each.words);
  Object.assign(document.getElementById("unsent"), { hidden: !words.length,
    textContent: `Not saved yet: ${words.join("; ")}. It is sent when you open that search again in this browser.` });
}

async function enter() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return atEntrance ? location.replace("/") : advise("");
  history.replaceState(null, "", location.pathname);
  const answer = await fetch("/api/enter", { method: "POST", headers: { "x-skysift": token } });
  if (answer.ok) location.replace("/");
  else advise("That address is out of date. ");
}

/** A page that a restart shut out goes back to where it was, once another tab has been let in. */
async function retry() {
  const answer = await fetch("/", { method: "HEAD" }).catch(() => null);
  if (answer?.ok) location.reload();
  else setTimeout(retry, RETRY_MS);
}

addEventListener("hashchange", enter);
handOver();
enter();
if (!atEntrance) retry();
