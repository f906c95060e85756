// Keeps the elements marked data-live current. Only what changed is touched, so focus, ticks and clicks survive.
const problem = document.getElementById("connection");
let pressed = false;
addEventListener("pointerdown", () => (pressed = true));
for (const name of ["pointerup", "pointercancel"]) addEventListener(name, () => setTimeout(() => (pressed = false), 300));

function update(shown, fresh) {
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    if (shown.data !== fresh.data) shown.data = fresh.data;
    return;
  }
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
    else if (shown.getAttribute(name) !== fresh.getAttribute(name)) shown.setAttribute(name, fresh.getAttribute(name));
  }
  const wanted = [...fresh.childNodes];
  const ids = new Set(wanted.map((node) => node.id));
  for (const node of [...shown.children]) if (node.id && !ids.has(node.id)) node.remove();
  wanted.forEach((node, place) => {
    const same = node.id && [...shown.children].find((each) => each.id === node.id);
    // Moving an element would take its focus, so what stands before it goes instead.
    while (same && shown.childNodes[place] !== same) shown.childNodes[place].remove();
    const here = shown.childNodes[place];
    if (here?.nodeName === node.nodeName && here.id === node.id) update(here, node);
    else shown.insertBefore(node, here ?? null);
  });
  while (shown.childNodes.length > wanted.length) shown.lastChild.remove();
}

async function refresh() {
  // Not a relative URL: a page opened with a login in its address could not fetch one.
  const response = await fetch(location.origin + location.pathname + location.search);
  if (response.status === 401) return "The service does not accept your token. Reload the page to give it again.";
  if (!response.ok) return `The service answered with error ${response.status}, so this page may be out of date.`;
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const shown of pressed ? [] : document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(shown.id);
    const atTheEnd = [...shown.querySelectorAll(".log")].filter((log) => log.scrollHeight - log.scrollTop - log.clientHeight < 40);
    if (fresh) update(shown, fresh);
    for (const log of atTheEnd) log.scrollTop = log.scrollHeight;
  }
  return "";
}

async function follow() {
  if (!document.hidden) {
    problem.textContent = await refresh().catch(() => "The service does not answer, so this page may be out of date.");
    problem.hidden = !problem.textContent;
  }
  schedule();
}

function schedule() {
  const live = document.querySelector("[data-live]");
  if (live) setTimeout(follow, 1000 * live.dataset.live);
}

// The address keeps the ticks, so that Back and a reload bring back the same records, wherever their rows are by then.
addEventListener("change", (event) => {
  if (!event.target.matches('input[type="checkbox"][name="record"]')) return;
  const query = new URLSearchParams(location.search);
  query.delete("record");
  for (const box of document.querySelectorAll('input[name="record"]:checked')) query.append("record", box.value);
  history.replaceState(null, "", `?${query}`);
});

for (const log of document.querySelectorAll(".log")) log.scrollTop = log.scrollHeight;
schedule();
