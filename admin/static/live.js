// Keeps the page current. Everything works without this script, which saves reloading, and typing the token for each change.
//
// It fetches the page again, and patches the elements marked data-live. Fields lie outside
// those, so what is being typed is never touched.

const intervalMs = 2000;
const timeoutMs = 8000;

// patch makes current look like fresh. It keeps the nodes that it can, so that the
// focus, a selection and an open <details> survive.
function patch(current, fresh) {
  if (current.nodeType !== Node.ELEMENT_NODE) {
    // Text that is selected stays as it is until it has been copied.
    const selected = !getSelection().isCollapsed && getSelection().containsNode(current, true);
    if (current.nodeValue !== fresh.nodeValue && !selected) current.nodeValue = fresh.nodeValue;
    return;
  }
  for (const { name } of [...current.attributes]) {
    if (name !== "open" && !fresh.hasAttribute(name)) current.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (current.getAttribute(name) !== value) current.setAttribute(name, value);
  }

  // An element with a data-key is only ever reused for the same key. Otherwise
  // a focused button could turn into the remedy for something else.
  const kindOf = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;
  let next = current.firstChild;
  for (const wanted of [...fresh.childNodes]) {
    let match = next;
    while (match && kindOf(match) !== kindOf(wanted)) match = match.nextSibling;
    if (!match) {
      current.insertBefore(wanted, next);
      continue;
    }
    // What it overtakes may be wanted further down, and is removed at the end if not.
    while (next !== match) {
      const overtaken = next;
      next = next.nextSibling;
      current.append(overtaken);
    }
    patch(match, wanted);
    next = match.nextSibling;
  }
  removeBetween(next, null);
}

function removeBetween(first, end) {
  while (first !== end) {
    const following = first.nextSibling;
    first.remove();
    first = following;
  }
}

async function refresh() {
  let page = null;
  let lapsed = false;
  try {
    const answer = await fetch(document.body.dataset.source, { signal: AbortSignal.timeout(timeoutMs) });
    lapsed = answer.status === 401;
    page = new DOMParser().parseFromString(await answer.text(), "text/html");
  } catch {
    // The banner below says so.
  }
  // An answer with no marker comes from a proxy, or from a server that has closed.
  const reached = page?.body.dataset.index !== undefined;
  document.getElementById("offline").hidden = reached || lapsed;
  document.getElementById("lapsed").hidden = !lapsed;
  document.body.classList.toggle("offline", !reached);
  if (!reached) {
    document.title = "No answer · volclaim";
    return;
  }

  document.title = page.title;
  // An element that moves loses the focus, and its part in the selection.
  const focused = document.activeElement;
  const { anchorNode, anchorOffset, focusNode, focusOffset, isCollapsed } = getSelection();
  for (const region of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(region.id);
    if (fresh) patch(region, fresh);
  }
  if (focused.isConnected && document.activeElement !== focused) focused.focus({ preventScroll: true });
  const selection = getSelection();
  const moved = selection.anchorNode !== anchorNode || selection.focusNode !== focusNode;
  if (!isCollapsed && moved && anchorNode.isConnected && focusNode.isConnected) {
    const within = (node, offset) => Math.min(offset, node.length ?? node.childNodes.length);
    selection.setBaseAndExtent(anchorNode, within(anchorNode, anchorOffset), focusNode, within(focusNode, focusOffset));
  }
}

async function keepCurrent() {
  if (!document.hidden) await refresh();
  setTimeout(keepCurrent, intervalMs);
}

if (document.body.dataset.source) setTimeout(keepCurrent, intervalMs);

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.closest("input, textarea, select") && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    document.getElementById("search").select();
  }
});

// A reload is not to say "Done" again, and the sign-in's key is not to stay in the address.
const address = new URL(location);
const keyName = `volclaim key ${new URL(".", location).pathname}`;
if (address.hash.startsWith("#key=")) {
  localStorage.setItem(keyName, address.hash.slice("#key=".length));
  address.hash = "";
}
address.searchParams.delete("unchanged");
address.searchParams.delete("done");
if (address.href !== location.href) history.replaceState(null, "", address);

document.addEventListener("formdata", ({ target, formData }) => {
  if (target.method === "post") formData.set("key", localStorage.getItem(keyName) ?? "");
});

// A page that is out of date takes no action, by mouse or by keyboard. A lapsed sign-in's form
// is still sent, since it comes back with what was typed.
const isOffline = () => !document.getElementById("offline").hidden;
document.addEventListener("submit", (event) => {
  if (isOffline() && event.target.method === "post") event.preventDefault();
});
document.addEventListener("click", (event) => {
  if (isOffline() && event.target.closest("main a.button")) event.preventDefault();
});
