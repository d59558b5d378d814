// Hands a trace to Perfetto's UI, as its documentation on deep linking describes: PING until it answers PONG, then the bytes.

const PATIENCE_MS = 30_000;

export async function openInPerfetto(address, traceUrl, title) {
  const { origin } = new URL(address);
  const viewer = window.open(address);
  if (!viewer) throw new Error("The browser blocked Perfetto's window. Allow pop-ups for this page.");
  const [reply] = await Promise.all([fetch(traceUrl), answers(viewer, origin)]);
  if (!reply.ok) throw new Error((await reply.json()).message);
  viewer.postMessage({ perfetto: { buffer: await reply.arrayBuffer(), title } }, origin);
  return Number(reply.headers.get("X-Left-Out"));
}

function answers(viewer, origin) {
  const listening = new AbortController();
  // Until the window has loaded it has another origin, and PING tells nothing.
  const timer = setInterval(() => viewer.postMessage("PING", "*"), 50);
  return new Promise((resolve, reject) => {
    const hear = (event) => event.source === viewer && event.origin === origin && event.data === "PONG" && resolve();
    addEventListener("message", hear, { signal: listening.signal });
    setTimeout(reject, PATIENCE_MS, new Error(`Perfetto at ${origin} did not answer. Download the window instead.`));
  }).finally(() => (clearInterval(timer), listening.abort()));
}
