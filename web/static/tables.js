// Sorts, filters and pages a table in place. The server does the work, so every link and form also works without this.

// Where a run's sections stood before it had tabs.
const OLD_PLACES = { "operator-table": "operators", "flame-top": "code" };
const requests = new WeakMap();

/** Takes the table's own choices from `chosen`, and all others from the address. */
async function update(grid, chosen) {
  const withChoices = () => {
    const address = new URL(location);
    for (const key of grid.dataset.keys.trim().split(" ")) chosen.has(key) ? address.searchParams.set(key, chosen.get(key)) : address.searchParams.delete(key);
    const tab = document.querySelector("#tabs [aria-current]")?.dataset.tab;
    if (tab) address.searchParams.set("tab", tab);
    return address;
  };
  requests.set(grid, chosen);
  grid.ariaBusy = "true";
  const reply = await fetch(withChoices()).catch(() => null);
  const page = reply?.ok && new DOMParser().parseFromString(await reply.text(), "text/html");
  if (requests.get(grid) !== chosen) return;
  if (!page) return location.assign(withChoices()); // It says what went wrong.
  const focused = document.activeElement.id;
  const fresh = page.getElementById(grid.id);
  grid.querySelector(".rows").replaceWith(fresh.querySelector(".rows"));
  grid.querySelector(".csv")?.setAttribute("href", fresh.querySelector(".csv").getAttribute("href"));
  for (const part of document.querySelectorAll("[data-follows-url]")) part.replaceWith(page.getElementById(part.id));
  history.replaceState(null, "", withChoices());
  if (focused) (document.getElementById(focused) ?? grid.querySelector(".pager a"))?.focus({ preventScroll: true });
  grid.ariaBusy = "false";
}

function filter(form) {
  const chosen = new URLSearchParams(location.search);
  chosen.delete(form.closest("[data-keys]").dataset.keys.split(" ").find((key) => key.endsWith("page")));
  for (const field of form.querySelectorAll("select, [type=search]")) chosen.set(field.name, field.value);
  update(form.closest("[data-keys]"), chosen);
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-in-place]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  update(link.closest("[data-keys]"), new URL(link.href).searchParams);
});

for (const form of document.querySelectorAll(".grid form")) {
  let timer = 0;
  const soon = (delay) => (clearTimeout(timer), (timer = setTimeout(filter, delay, form)));
  form.addEventListener("input", () => soon(250));
  form.addEventListener("submit", (event) => (event.preventDefault(), soon(0)));
}

const place = location.hash.slice(1);
const tab = [...document.querySelectorAll("#tabs a:not([aria-current])")].find((link) => link.dataset.tab === (OLD_PLACES[place] ?? place));
if (tab) location.replace(tab.href);
