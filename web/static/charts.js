// Draws each .chart from its data-chart attribute. uPlot puts names into the page as text only.

const PALETTE = ["#3b73e0", "#e08a1e", "#2fa36f", "#9160cf", "#d6525a", "#1fa5b8", "#a1793d", "#7b879b"];
const HEIGHT = 260;

export const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();
const rounded = (value) => (value == null ? "–" : String(Number(value.toPrecision(4))));

function axis(label, more = {}) {
  const line = { stroke: () => colour("--line"), width: 1 };
  return { label, labelFont: "12px system-ui", stroke: () => colour("--quiet"), grid: line, ticks: line, ...more };
}

function drawMarks(plot, marks) {
  const { ctx, bbox } = plot;
  ctx.save();
  ctx.strokeStyle = colour("--bad");
  ctx.setLineDash([5, 4]);
  for (const mark of marks) {
    const x = plot.valToPos(mark - 0.5, "x", true);
    ctx.beginPath();
    ctx.moveTo(x, bbox.top);
    ctx.lineTo(x, bbox.top + bbox.height);
    ctx.stroke();
  }
  ctx.restore();
}

function draw(element) {
  const data = JSON.parse(element.dataset.chart);
  const whole = data.x.every(Number.isInteger);
  const wholeSteps = [1, 2, 5].flatMap((n) => [0, 1, 2, 3, 4, 5, 6].map((power) => n * 10 ** power)).sort((a, b) => a - b);
  const options = {
    width: element.clientWidth,
    height: HEIGHT,
    scales: { x: { time: false } },
    cursor: { y: false, drag: { x: !data.links, y: false } },
    axes: [axis(data.xLabel, whole ? { incrs: wholeSteps } : {}), axis(data.yLabel, { size: 64, values: (_, ticks) => ticks.map((y) => String(Number(y.toPrecision(8)))) })],
    series: [
      { label: data.xLabel, value: (_, x) => (x == null ? "–" : (data.names?.[x - 1] ?? (whole ? x : rounded(x)))) },
      ...data.series.map(({ name }, place) => ({
        label: data.series.length > 1 ? name : data.yLabel,
        stroke: PALETTE[place],
        width: 2,
        spanGaps: true,
        ...(data.stepped ? { paths: uPlot.paths.stepped({ align: 1 }) } : {}),
        value: (_, y) => rounded(y),
      })),
    ],
    hooks: { draw: [(plot) => drawMarks(plot, data.marks ?? [])] },
  };
  const plot = new uPlot(options, [data.x, ...data.series.map(({ values }) => values)], element);
  new ResizeObserver(() => plot.setSize({ width: element.clientWidth, height: HEIGHT })).observe(element);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => plot.redraw());
  if (data.links) {
    element.classList.add("clickable");
    plot.over.addEventListener("click", (event) => location.assign(data.links[plot.posToIdx(event.offsetX)]));
  }
}

document.querySelectorAll(".chart").forEach(draw);
