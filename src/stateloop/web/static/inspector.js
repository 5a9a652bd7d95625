// Keeps the page current, and steps through a run. The server renders everything.
const WATCH_MS = 600;
const main = () => document.getElementById("main");
let latestRequest = 0;
let pressing = false;
let stillUntil = 0;

// Swap in a fresh rendering, keeping what the person has opened, typed and focused.
async function show(url) {
  const request = ++latestRequest;
  const page = new DOMParser().parseFromString(await (await fetch(url)).text(), "text/html");
  const fresh = page.getElementById("main");
  if (request !== latestRequest || !fresh || pressing) return;
  const decisions = (root) => [...root.querySelectorAll(".decision [name=call]")].map((call) => call.value).join();
  // A click that was aimed at one call must not land on the one that takes its place.
  if (decisions(main()) && decisions(main()) !== decisions(fresh)) stillUntil = Date.now() + 500;
  for (const old of main().querySelectorAll("details[id], textarea[id], input[id]:not([type=range])")) {
    const twin = page.getElementById(old.id);
    if (twin && old.matches("details")) twin.open = old.open;
    else if (twin && old.value !== old.defaultValue) twin.value = old.value;
  }
  const said = document.getElementById("said");
  if (said) fresh.querySelector(".heading")?.after(said);
  const focused = document.activeElement;
  const place = [...main().querySelectorAll("a, summary")].indexOf(focused);
  const caret = [focused.selectionStart, focused.selectionEnd];
  main().replaceWith(fresh);
  const twin = focused.id ? document.getElementById(focused.id) : fresh.querySelectorAll("a, summary")[place];
  twin?.focus({ preventScroll: true });
  if (twin && caret[0] != null) twin.setSelectionRange(...caret);
}

async function watch() {
  const { watch: url, version, page, refresh } = main().dataset;
  try {
    const busy = pressing || !getSelection().isCollapsed || document.hidden;
    const filtering = [...document.querySelectorAll(".filters")].some((form) => form.matches(":focus-within"));
    if (!busy && url && (await (await fetch(url)).text()) !== version && page === main().dataset.page) await show(page);
    else if (!busy && refresh && !filtering) await show(location.href);
    document.getElementById("offline").hidden = true;
  } catch {
    document.getElementById("offline").hidden = false;
  }
  if (url || refresh) setTimeout(watch, Number(refresh ?? WATCH_MS));
}

function go(url) {
  history.replaceState(null, "", url);
  show(url);
}

addEventListener("pointerdown", (event) => (pressing = event.target.id !== "scrub"));
for (const name of ["pointerup", "pointercancel", "blur"]) addEventListener(name, () => (pressing = false));
addEventListener("submit", (event) => Date.now() < stillUntil && event.preventDefault());
addEventListener("change", ({ target }) => {
  if (target.id === "scrub") go(`/run?${new URLSearchParams(new FormData(target.form))}`);
});
addEventListener("keydown", (event) => {
  const step = document.getElementById({ ArrowLeft: "back", ArrowRight: "forward" }[event.key]);
  const elsewhere = event.altKey || event.metaKey || event.ctrlKey || event.target.matches("input, textarea, select");
  if (step?.href && !elsewhere) go(step.href);
});
// A refused form leaves the browser at /act, where reloading would send it again.
if (location.pathname === "/act" && main().dataset.page) history.replaceState(null, "", main().dataset.page);
setTimeout(watch, Number(main().dataset.refresh ?? WATCH_MS));
