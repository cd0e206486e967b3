// Keeps the part of a page that is marked `data-live` up to date. No such part has a button that could move.
const EVERY_MS = 2000;

async function refresh() {
  const shown = document.querySelector("[data-live]");
  if (!shown || document.hidden || !getSelection().isCollapsed || shown.querySelector(":focus-visible")) return;
  const response = await fetch(location.href);
  if (response.status === 401) return location.reload();
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const fresh = page.querySelector("[data-live]");
  document.querySelector("footer").replaceWith(page.querySelector("footer"));
  if (!fresh || fresh.isEqualNode(shown)) return;
  const scrolled = [...shown.querySelectorAll(".scrolls")].map((each) => each.scrollLeft);
  shown.replaceWith(fresh);
  fresh.querySelectorAll(".scrolls").forEach((each, index) => (each.scrollLeft = scrolled[index] ?? 0));
}

async function keepUp() {
  const failed = await refresh().then(() => false, () => true);
  document.querySelector("#stale").hidden = !failed;
  setTimeout(keepUp, EVERY_MS);
}

setTimeout(keepUp, EVERY_MS);
