// Fetches this page again every two seconds, and changes only what differs, so focus and scrolling stay put.
const PAUSE_MS = 2000;
const PATIENCE_MS = 8000;
let lastAnswer = new Date();

function update(old, fresh) {
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.isEqualNode(fresh)) return;
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  const [before, after] = [[...old.childNodes], [...fresh.childNodes]];
  after.forEach((node, place) => (before[place] ? update(before[place], node) : old.append(node)));
  before.slice(after.length).forEach((node) => node.remove());
}

// While the pointer or the focus is on the list, the same rows are asked for, so none moves before a click.
function heldRows() {
  const rows = document.querySelector("#sensors tbody");
  const pointed = matchMedia("(hover: hover)").matches && rows.matches(":hover");
  return pointed || rows.matches(":focus-within") ? JSON.stringify([...rows.rows].map((row) => row.dataset.id)) : null;
}

async function refresh() {
  const address = new URL(location.href);
  const held = heldRows();
  if (held) address.searchParams.set("held", held);
  const response = await fetch(address, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (!response.ok) throw new Error(response.statusText);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const part of document.querySelectorAll("[data-live]")) {
    const justEntered = part.id === "sensors" && !held && heldRows();
    if (!justEntered) update(part, fresh.getElementById(part.id));
  }
  lastAnswer = new Date();
}

function showOffline(offline) {
  document.body.classList.toggle("offline", offline);
  document.getElementById("offline").hidden = !offline;
  if (offline) {
    document.querySelector("#offline time").textContent = lastAnswer.toLocaleString();
    Object.assign(document.getElementById("state"), { className: "badge failing", textContent: "No answer" });
  }
}

async function keepFresh() {
  if (!document.hidden) showOffline(await refresh().then(() => false, () => true));
  setTimeout(keepFresh, PAUSE_MS);
}

// A tab that was hidden or asleep has old figures until its next answer.
document.addEventListener("visibilitychange", () => {
  if (new Date() - lastAnswer > PATIENCE_MS) showOffline(true);
});
setTimeout(keepFresh, PAUSE_MS);
