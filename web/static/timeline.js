// Asks for the window that is in view, and keeps the view, the chosen slice and the critical path in the URL.

import { LANE, arrange, duration, paint } from "./tracks.js";

const $ = (id) => document.getElementById(id);
const [canvas, scroller, panel] = [$("timeline"), $("tracks"), $("slice")];
const address = new URLSearchParams(location.search);
const state = { data: null, boxes: [], chosen: null, path: null, view: { start: Number(address.get("start")), end: Number(address.get("end")) || null } };
let [timer, request, choice] = [0, 0, 0];

const element = (tag, textContent, more = {}) => Object.assign(document.createElement(tag), { textContent, ...more });
const timeAt = (x) => state.view.start + (x / canvas.clientWidth) * (state.view.end - state.view.start);
const since = (exact) => Number(BigInt(exact) - BigInt(state.data.origin_ns));
const draw = () => state.data && paint(canvas, { ...state, scroll: scroller.scrollTop });
const say = (words) => void ($("message").textContent = words);

function remember(values) {
  for (const [key, value] of Object.entries(values)) value == null ? address.delete(key) : address.set(key, value);
  history.replaceState(null, "", `?${address}`);
}

async function ask(path, query) {
  const given = Object.entries({ run: canvas.dataset.run, ...query }).filter(([, value]) => value != null && value !== "");
  const reply = await fetch(`/timeline/${path}?${new URLSearchParams(given)}`);
  const answer = await reply.json();
  if (!reply.ok || answer.message) throw new Error(answer.message.replaceAll("`", ""));
  return answer;
}

function describe({ ranks, origin_ns, length_ns }) {
  const { start, end } = state.view;
  const all = Number(canvas.dataset.ranks);
  const which = ranks.length < all ? ` Of ${all} ranks, ${ranks.join(", ")} ${ranks.length > 1 ? "are" : "is"} drawn and downloaded.` : "";
  $("range").textContent = `${duration(end - start)} of ${duration(length_ns)}.${which}`;
  const times = new URLSearchParams({ start_ns: BigInt(origin_ns) + BigInt(start), end_ns: BigInt(origin_ns) + BigInt(end) });
  const exported = `/api/v1/runs/${encodeURIComponent(canvas.dataset.run)}/export?${times}`;
  $("download").href = `${exported}&${new URLSearchParams(ranks.map((rank) => ["rank", rank]))}`;
  if ($("download-all")) Object.assign($("download-all"), { href: exported, hidden: !which });
}

async function load() {
  clearTimeout(timer);
  const mine = ++request;
  const { start, end } = state.view;
  canvas.ariaBusy = "true";
  const data = await ask("window", { rank: address.get("rank"), start: Math.floor(start), end: end && Math.ceil(end), pixels: Math.max(10, canvas.clientWidth) });
  if (mine !== request) return;
  const { boxes, height } = arrange(data);
  Object.assign(state, { data, boxes, view: { start: data.start_ns, end: data.end_ns } });
  $("depth").style.height = `${Math.max(0, height - canvas.clientHeight)}px`;
  remember(state.view);
  describe(data);
  draw();
  canvas.ariaBusy = "false";
}

/** What fails is said, and nothing old stays in its place. */
const guarded = (work) => (...given) => work(...given).catch((error) => say(error.message));

function show(start, end) {
  if (!state.data) return;
  const length = Math.min(Math.max(end - start, 10), state.data.length_ns);
  start = Math.min(Math.max(start, 0), state.data.length_ns - length);
  state.view = { start, end: start + length };
  request++;
  canvas.ariaBusy = "true";
  draw();
  clearTimeout(timer);
  timer = setTimeout(guarded(load), 120);
}

function zoom(factor, around = (state.view.start + state.view.end) / 2) {
  show(around - (around - state.view.start) * factor, around + (state.view.end - around) * factor);
}

function pan(share) {
  const shift = (state.view.end - state.view.start) * share;
  show(state.view.start + shift, state.view.end + shift);
}

/** Brings exact times of a rank into view, with `margin` times their length on either side. */
async function goTo({ rank, start_ns, end_ns }, margin) {
  if (!state.data.ranks.includes(rank)) {
    remember({ rank });
    document.querySelector("select[name=rank]").value = rank;
    await load();
  }
  const room = Math.max((since(end_ns) - since(start_ns)) * margin, 500);
  show(since(start_ns) - room, since(end_ns) + room);
  await load();
}

function reveal(y) {
  if (y < scroller.scrollTop + 2 * LANE || y > scroller.scrollTop + canvas.clientHeight - 2 * LANE) scroller.scrollTop = y - canvas.clientHeight / 2;
}

async function choose(id) {
  const mine = ++choice;
  state.chosen = id && { id };
  remember({ slice: id });
  panel.replaceChildren(element("p", id ? "Loading…" : "Click a slice, or press n.", { className: "quiet" }));
  draw();
  if (!id) return;
  const found = await ask("slice", { id }).catch((error) => error);
  if (mine !== choice) return;
  if (found instanceof Error) return panel.replaceChildren(element("p", `This slice could not be loaded: ${found.message}`, { className: "error" }));
  state.chosen = found;
  const list = element("dl");
  list.append(...found.details.flatMap(([key, value]) => [element("dt", key), element("dd", value)]));
  const ways = found.related.map((other) => element("button", `${other.relation} ${other.name}`, { onclick: guarded(() => visit(other, other.id)) }));
  panel.replaceChildren(...ways, ...(found.page ? [element("a", "Its calls and history", { href: found.page })] : []), list);
  reveal(state.boxes.find((box) => box.id === id)?.y);
  draw();
}

async function visit(place, id) {
  await goTo(place, 2);
  await choose(id);
}

async function find(backwards) {
  const text = $("find").elements.find.value;
  if (text !== address.get("find")) remember({ find: text, kind: null });
  const place = await ask("place", { rank: address.get("rank"), find: text, kind: address.get("kind"), after: state.chosen?.id, backwards });
  say(`${place.matches.toLocaleString("en")} ${place.matches > 1 ? "slices match" : "slice matches"}.`);
  await visit(place, place.slice_id);
}

async function goToStep() {
  remember({ step: $("go").elements.step.value });
  say("");
  await goTo(await ask("place", { rank: address.get("rank"), step: address.get("step") }), 0.02);
  if ($("path").checked) await markPath(false);
}

async function markPath(moves) {
  state.path = null;
  remember({ path: $("path").checked ? 1 : null });
  say($("path").checked ? "Finding the critical path…" : "");
  draw();
  if (!$("path").checked) return;
  const path = await ask("path", { rank: address.get("rank"), step: address.get("step") });
  if (!$("path").checked) return;
  state.path = path;
  const end = BigInt(path.origin_ns) + BigInt(path.segments.at(-1)?.end_ns ?? 0);
  if (moves) await goTo({ rank: path.rank, start_ns: path.origin_ns, end_ns: end }, 0.02);
  say(`${path.words} A red line marks the track that it is on.`);
  draw();
}

function boxAt({ offsetX: x, offsetY: y }) {
  const [earliest, latest, down] = [timeAt(x - 1), timeAt(x + 1), y + scroller.scrollTop];
  return state.boxes.find((box) => box.start_ns <= latest && box.start_ns + box.dur_ns >= earliest && down >= box.y && down < box.y + LANE);
}

const place = () => state.boxes.findIndex(({ id }) => id === state.chosen?.id);
const neighbour = (way) => choose(state.boxes.at(place() < 0 ? Math.min(way, 0) : (place() + way) % state.boxes.length)?.id);

function climb(way) {
  const own = state.boxes[place()];
  if (!own) return neighbour(1);
  const apart = (box) => Math.max(0, box.start_ns - own.start_ns, own.start_ns - box.start_ns - box.dur_ns);
  const beyond = state.boxes.filter(({ y }) => (y - own.y) * way > 0).sort((a, b) => (a.y - b.y) * way || apart(a) - apart(b));
  return beyond.length && choose(beyond[0].id);
}

const MOVES = { in: () => zoom(0.4), out: () => zoom(2.5), left: () => pan(-0.3), right: () => pan(0.3), all: () => show(0, Infinity) };
const KEYS = {
  "+": MOVES.in, "=": MOVES.in, "-": MOVES.out, ArrowLeft: MOVES.left, ArrowRight: MOVES.right, 0: MOVES.all,
  n: () => neighbour(1), p: () => neighbour(-1), ArrowDown: () => climb(1), ArrowUp: () => climb(-1), Escape: () => choose(null),
  f: guarded(async () => state.chosen?.start_ns && goTo(state.chosen, 0.02)),
};

function listen() {
  let drag = null;
  document.querySelectorAll("[data-move]").forEach((button) => button.addEventListener("click", MOVES[button.dataset.move]));
  $("go").addEventListener("submit", (event) => (event.preventDefault(), guarded(goToStep)()));
  $("find").addEventListener("submit", (event) => (event.preventDefault(), guarded(find)(event.submitter?.name === "backwards")));
  $("path").addEventListener("change", () => guarded(markPath)(true));
  canvas.addEventListener("keydown", (event) => {
    if (!KEYS[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    KEYS[event.key]();
  });
  canvas.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    zoom(Math.exp(event.deltaY / 300), timeAt(event.offsetX));
  });
  canvas.addEventListener("dblclick", (event) => zoom(0.25, timeAt(event.offsetX)));
  canvas.addEventListener("pointerdown", (event) => {
    drag = { x: event.offsetX, moved: false };
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => {
    const box = drag ? null : boxAt(event);
    canvas.title = box ? `${box.name}: ${duration(box.dur_ns)}` : "";
    if (!drag || (!drag.moved && Math.abs(event.offsetX - drag.x) < 4)) return;
    pan((drag.x - event.offsetX) / canvas.clientWidth);
    drag = { x: event.offsetX, moved: true };
  });
  canvas.addEventListener("pointerup", (event) => {
    if (drag && !drag.moved) choose(boxAt(event)?.id);
    drag = null;
  });
  scroller.addEventListener("scroll", draw);
  addEventListener("resize", () => show(state.view.start, state.view.end));
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
}

/** A URL with a view restores it. One without is a link to a step, a name or the critical path. */
async function open() {
  const isLink = !address.has("start");
  $("find").elements.find.value = address.get("find") ?? "";
  $("go").elements.step.value = address.get("step") ?? "";
  $("path").checked = address.has("path");
  await load();
  await choose(address.get("slice"));
  if (isLink && address.has("step")) return goToStep();
  if (isLink && address.has("find")) await find(false);
  if (address.has("path")) await markPath(isLink);
}

if (canvas) {
  listen();
  guarded(open)();
}
