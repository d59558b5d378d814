// Draws the window that the server sends, and asks for another after each zoom or pan.

import { colour } from "./charts.js";

const [LABELS, AXIS, LANE, STRIP, GAP] = [220, 26, 18, 7, 7];
const canvas = document.getElementById("timeline");
const address = new URLSearchParams(location.search);
let data = null;
let view = { start: Number(address.get("start") ?? 0), end: address.has("end") ? Number(address.get("end")) : null };
let drawn = [];
let chosen = null;
let [timer, request] = [0, 0];

const width = () => Math.max(10, Math.floor(canvas.clientWidth - LABELS));
const xOf = (ns) => LABELS + ((ns - view.start) / (view.end - view.start)) * width();
const timeAt = (x) => view.start + ((x - LABELS) / width()) * (view.end - view.start);

function duration(ns, step = ns / 100) {
  const [unit, size] = [["s", 1e9], ["ms", 1e6], ["µs", 1e3], ["ns", 1]].find(([, size]) => Math.abs(ns) >= size) ?? ["ns", 1];
  return `${(ns / size).toFixed(Math.min(9, Math.max(0, Math.ceil(Math.log10(size / Math.max(step, 1))))))} ${unit}`;
}

async function ask(path, query) {
  const reply = await fetch(`${path}?${new URLSearchParams({ run: canvas.dataset.run, ...query })}`);
  if (!reply.ok) throw new Error(`The server answered ${reply.status}.`);
  return reply.json();
}

async function load() {
  const mine = ++request;
  const query = { start: Math.floor(view.start), pixels: width() };
  if (view.end !== null) query.end = Math.ceil(view.end);
  if (address.has("rank")) query.rank = address.get("rank");
  const range = document.getElementById("range");
  const answer = await ask("/timeline/window", query).catch((error) => void (range.textContent = error.message));
  if (mine !== request || !answer) return;
  data = answer;
  view = { start: data.start_ns, end: data.end_ns };
  address.set("start", view.start);
  address.set("end", view.end);
  history.replaceState(null, "", `?${address}`);
  range.textContent = `${duration(view.end - view.start)} of ${duration(data.length_ns)}`;
  const exported = new URLSearchParams(data.ranks.map((rank) => ["rank", rank]));
  exported.set("start_ns", BigInt(data.origin_ns) + BigInt(view.start));
  exported.set("end_ns", BigInt(data.origin_ns) + BigInt(view.end));
  document.getElementById("download").href = `/api/v1/runs/${encodeURIComponent(canvas.dataset.run)}/export?${exported}`;
  draw();
  canvas.ariaBusy = "false";
}

function show(start, end) {
  if (!data) return;
  const length = Math.min(Math.max(end - start, 10), data.length_ns);
  start = Math.min(Math.max(start, 0), data.length_ns - length);
  view = { start, end: start + length };
  request++;
  canvas.ariaBusy = "true";
  draw();
  clearTimeout(timer);
  timer = setTimeout(load, 120);
}

function zoom(factor, around = (view.start + view.end) / 2) {
  show(around - (around - view.start) * factor, around + (view.end - around) * factor);
}

function pan(share) {
  const shift = (view.end - view.start) * share;
  show(view.start + shift, view.end + shift);
}

function hue(name) {
  let hash = 0;
  for (const character of name) hash = (hash * 31 + character.codePointAt(0)) % 3607;
  return `hsl(${hash % 360} 52% 72%)`;
}

function clipped(ctx, x, y, room, height, paint) {
  ctx.save();
  ctx.beginPath();
  ctx.rect(x, y, room, height);
  ctx.clip();
  paint();
  ctx.restore();
}

function drawAxis(ctx, height) {
  const rough = (view.end - view.start) / (width() / 130);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max(1, [1, 2, 5, 10].map((n) => n * power).find((candidate) => candidate >= rough));
  for (let ns = Math.ceil(view.start / step) * step; ns <= view.end; ns += step) {
    ctx.fillStyle = colour("--line");
    ctx.fillRect(xOf(ns), AXIS - 6, 1, height);
    ctx.fillStyle = colour("--quiet");
    ctx.fillText(duration(ns, step), xOf(ns) + 3, AXIS - 12);
  }
}

function drawTrack(ctx, track, top, lanes) {
  ctx.fillStyle = colour("--line");
  ctx.fillRect(0, top - GAP / 2, canvas.clientWidth, 1);
  ctx.fillStyle = colour("--text");
  const label = `rank ${track.rank} · ${track.thread} · ${track.process}`;
  clipped(ctx, 0, top, LABELS - 8, LANE, () => ctx.fillText(label, 0, top + LANE / 2));
  for (const bar of track.bars) {
    const x = Math.max(xOf(bar.start_ns), LABELS);
    const end = Math.min(xOf(bar.start_ns + bar.dur_ns), LABELS + width());
    if (end < x) continue;
    const box = { x, y: top + bar.lane * LANE, room: Math.max(end - x, 1), bar, track };
    drawn.push(box);
    ctx.fillStyle = hue(bar.name);
    ctx.fillRect(x, box.y, box.room > 3 ? box.room - 0.5 : box.room, LANE - 1);
    ctx.fillStyle = "#141a24";
    if (box.room > 24) clipped(ctx, x, box.y, box.room - 3, LANE, () => ctx.fillText(bar.name, x + 3, box.y + LANE / 2));
    ctx.strokeStyle = colour("--text");
    if (isChosen(box)) ctx.strokeRect(x, box.y, box.room, LANE - 1);
  }
  ctx.fillStyle = colour("--quiet");
  const pixel = (data.end_ns - data.start_ns) / data.pixels;
  for (const [first, last] of track.merged) {
    const [x, end] = [first, last + 1].map((at) => Math.max(xOf(data.start_ns + at * pixel), LABELS));
    ctx.fillRect(x, top + lanes * LANE + (lanes ? 1 : 5), end - x, STRIP - 1);
  }
}

function draw() {
  const lanes = data.tracks.map(({ bars }) => bars.reduce((most, { lane }) => Math.max(most, lane + 1), 0));
  const heights = lanes.map((count) => Math.max(count * LANE + STRIP, LANE) + GAP);
  const height = Math.min(16000, AXIS + heights.reduce((sum, one) => sum + one, 0));
  canvas.style.height = `${height}px`;
  [canvas.width, canvas.height] = [canvas.clientWidth * devicePixelRatio, height * devicePixelRatio];
  const ctx = canvas.getContext("2d");
  ctx.scale(devicePixelRatio, devicePixelRatio);
  [ctx.font, ctx.textBaseline, drawn] = ["12px system-ui", "middle", []];
  drawAxis(ctx, height);
  let top = AXIS;
  data.tracks.forEach((track, place) => {
    drawTrack(ctx, track, top, lanes[place]);
    top += heights[place];
  });
}

const isChosen = ({ bar, track }) => chosen?.bar.seq === bar.seq && chosen.track.source_id === track.source_id;
const boxAt = ({ offsetX: x, offsetY: y }) => drawn.find((b) => x >= b.x - 1 && x <= b.x + b.room + 1 && y >= b.y && y < b.y + LANE);

async function choose(box) {
  chosen = box;
  draw();
  const panel = document.getElementById("slice");
  panel.hidden = !box;
  if (!box) return;
  const start = BigInt(data.origin_ns) + BigInt(box.bar.start_ns);
  const details = await ask("/timeline/slice", { source: box.track.source_id, start_ns: start, seq: box.bar.seq });
  const cell = (tag, textContent) => Object.assign(document.createElement(tag), { textContent });
  if (chosen === box) panel.firstElementChild.replaceChildren(...details.flatMap(([key, value]) => [cell("dt", key), cell("dd", value)]));
}

const neighbour = (way) => choose(drawn.at((drawn.findIndex(isChosen) + way) % drawn.length));
const MOVES = { in: () => zoom(0.4), out: () => zoom(2.5), left: () => pan(-0.3), right: () => pan(0.3), all: () => show(0, Infinity) };
const KEYS = {
  "+": MOVES.in, "=": MOVES.in, "-": MOVES.out, ArrowLeft: MOVES.left, ArrowRight: MOVES.right, 0: MOVES.all,
  n: () => neighbour(1), p: () => neighbour(-1), Escape: () => choose(null),
};

function listen() {
  let drag = null;
  document.querySelectorAll("[data-move]").forEach((button) => button.addEventListener("click", MOVES[button.dataset.move]));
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
    canvas.title = box ? `${box.bar.name}: ${duration(box.bar.dur_ns)}` : "";
    if (!drag || (!drag.moved && Math.abs(event.offsetX - drag.x) < 4)) return;
    pan((drag.x - event.offsetX) / width());
    drag = { x: event.offsetX, moved: true };
  });
  canvas.addEventListener("pointerup", (event) => {
    if (data && drag && !drag.moved) choose(boxAt(event));
    drag = null;
  });
  addEventListener("resize", () => show(view.start, view.end));
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
}

if (canvas) {
  listen();
  load();
}
