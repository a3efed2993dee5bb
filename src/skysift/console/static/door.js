// Trades the token in the address for a cookie, and takes it out of the address bar.

async function enter() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  history.replaceState(null, "", "/");
  const answer = await fetch("/api/enter", { method: "POST", headers: { "x-skysift": token } });
  if (answer.ok) location.reload();
  else document.getElementById("say").textContent = "That code is out of date. Scan the one on the laptop now.";
}

addEventListener("hashchange", enter);
enter();
