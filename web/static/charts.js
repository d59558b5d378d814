// The pictures come drawn from the server. This lets the pointer and the keyboard read their values and follow their links.

const KEYS = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1, PageDown: 10, PageUp: -10, Home: -Infinity, End: Infinity };

function nearest(items, { clientX, clientY }) {
  const distances = items.map((item) => {
    const { x, y, width, height } = item.getBoundingClientRect();
    return Math.hypot(x + width / 2 - clientX, (y + height / 2 - clientY) / (item.parentNode.matches(".spots") ? 1 : 20));
  });
  return items[distances.indexOf(Math.min(...distances))];
}

/** Beside the point, and within the picture. */
function place(tip, picture, { clientX, clientY }) {
  const frame = picture.getBoundingClientRect();
  tip.style.left = "0";
  tip.style.left = `${Math.max(0, Math.min(clientX - frame.x + 12, frame.width - tip.offsetWidth))}px`;
  tip.style.top = `${clientY - frame.y + 16}px`;
}

for (const picture of document.querySelectorAll(".picture")) {
  const items = () => [...picture.querySelectorAll("[data-words]:not(.unseen)")];
  const tip = picture.querySelector("output");
  let current = null;
  const point = (item, at) => {
    current?.classList.remove("current");
    current = item;
    current?.classList.add("current");
    picture.classList.toggle("clickable", Boolean(current?.dataset.href || current?.dataset.id));
    tip.textContent = current?.dataset.words ?? "";
    const box = current?.getBoundingClientRect();
    if (box) place(tip, picture, at ?? { clientX: box.x, clientY: box.y + box.height / 2 });
  };
  const under = (event) => (event.target.closest(".nearest") ? nearest(items(), event) : event.target.closest("[data-words]"));
  const follow = () => (current?.dataset.href ? location.assign(current.dataset.href) : current?.dispatchEvent(new Event("choose", { bubbles: true })));
  picture.addEventListener("pointermove", (event) => point(under(event), event));
  picture.addEventListener("pointerleave", () => point(null));
  picture.addEventListener("blur", () => point(null));
  picture.addEventListener("click", (event) => (point(under(event), event), follow()));
  picture.addEventListener("keydown", (event) => {
    if (event.key === "Enter") follow();
    if (!(event.key in KEYS) || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    const all = items();
    point(all[Math.min(Math.max(all.indexOf(current) + KEYS[event.key], 0), all.length - 1)]);
  });
}
