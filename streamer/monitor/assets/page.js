// Fetches this page again and swaps in its live parts, which leaves scrolling and the search box alone.
const PAUSE_MS = 2000;

async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(5 * PAUSE_MS) });
  if (!response.ok) throw new Error(response.statusText);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const part of document.querySelectorAll("[data-live]")) {
    const inUse = part.matches(":active") || part.querySelector(":focus-visible");
    const selected = !getSelection().isCollapsed && getSelection().containsNode(part, true);
    if (!inUse && !selected) part.replaceChildren(...fresh.getElementById(part.id).childNodes);
  }
}

async function keepFresh() {
  if (!document.hidden) {
    document.getElementById("offline").hidden = await refresh().then(() => true, () => false);
  }
  setTimeout(keepFresh, PAUSE_MS);
}

document.querySelector("tr.chosen")?.scrollIntoView({ block: "nearest" });
setTimeout(keepFresh, PAUSE_MS);
