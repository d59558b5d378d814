// The pictures come drawn from the server. This lets the pointer and the keyboard read their values and follow their links.

const KEYS = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1, PageDown: 10, PageUp: -10, Home: -Infinity, End: Infinity };

function nearest(items, { clientX, clientY }) {
  const distances = items.map((item) => {
    const { x, y, width, height } = item.getBoundingClientRect();
    return Math.hypot(x + width / 2 - clientX, (y + height / 2 - clientY) / (item.parentNode.matches(".spots") ? 1 : 20));
  });
  return items[distances.indexOf(Math.min(...distances))];
}

for (const picture of document.querySelectorAll(".picture")) {
  const items = [...picture.querySelectorAll("[data-words]")];
  let current = null;
  const point = (item) => {
    current?.classList.remove("current");
    current = item;
    current?.classList.add("current");
    picture.classList.toggle("clickable", Boolean(current?.dataset.href));
    picture.querySelector("output").textContent = current?.dataset.words ?? "";
  };
  const under = (event) => (event.target.closest(".nearest") ? nearest(items, event) : event.target.closest("[data-words]"));
  const follow = () => current?.dataset.href && location.assign(current.dataset.href);
  picture.addEventListener("pointermove", (event) => point(under(event)));
  picture.addEventListener("pointerleave", () => point(null));
  picture.addEventListener("click", (event) => (point(under(event)), follow()));
  picture.addEventListener("keydown", (event) => {
    if (event.key === "Enter") follow();
    if (!(event.key in KEYS) || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    point(items[Math.min(Math.max(items.indexOf(current) + KEYS[event.key], 0), items.length - 1)]);
  });
}
