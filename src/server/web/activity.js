// The charts: a bar a second from /metrics, while the tab is visible.
import { request } from "./client.js";
import { byId, formatNumber, fromTemplate, setText } from "./dom.js";

const PERIOD_MS = 1000;
const PATIENCE_MS = 5000;
const BARS = 40;
const LEAST_HEIGHT = 0.04; // of a bar that is not zero

// Each makes a function from two successive samples to a bar's value, or to NaN for no bar.
const growth = (name) => (now, before) => now.get(name) - before.get(name);
const gauge = (name, scale = 1) => (now) => scale * now.get(name);
const ratio = (top, bottom, scale) => (now, before) =>
  (scale * growth(top)(now, before)) / growth(bottom)(now, before);
const perSecond = (name) => ratio(name, "time", 1000);
const meanMs = (name) => ratio(`${name}_seconds_sum`, `${name}_seconds_count`, 1000);

const GROUPS = {
  Throughput: [
    ["Generated", "tokens/s", perSecond("generation_tokens_total")],
    ["Prompts", "tokens/s", perSecond("prompt_tokens_total")],
  ],
  Latency: [
    ["First token", "ms", meanMs("time_to_first_token")],
    ["Between tokens", "ms", meanMs("inter_token_latency")],
  ],
  Queue: [
    ["Running", "", gauge("num_requests_running")],
    ["Waiting", "", gauge("num_requests_waiting")],
  ],
  Cache: [
    ["In use", "%", gauge("kv_cache_usage_perc", 100)],
    ["Prefix hits", "%", ratio("prefix_cache_hits_total", "prefix_cache_queries_total", 100)],
  ],
};

// A model that does not generate finishes requests, and has no tokens to count or time.
const POOLING_GROUPS = {
  ...GROUPS,
  Throughput: [["Inputs", "/s", perSecond("request_success_total")], GROUPS.Throughput[1]],
  Latency: [
    ["Whole request", "ms", meanMs("e2e_request_latency")],
    ["In the queue", "ms", meanMs("request_queue_time")],
  ],
};

/** Sums each metric's series. Labels may hold anything, but never a line's start or its end. */
function parseMetrics(text) {
  const sample = new Map([["time", performance.now()]]);
  for (const line of text.split("\n")) {
    const name = line.match(/^vllm:(\w+)/)?.[1];
    if (name) sample.set(name, (sample.get(name) ?? 0) + Number(line.split(" ").pop()));
  }
  return sample;
}

class Chart {
  element = fromTemplate("chart");
  #values = Array(BARS).fill(NaN);
  #measure;

  constructor([label, unit, measure]) {
    this.#measure = measure;
    this.element.querySelector(".label").textContent = label;
    this.element.querySelector(".unit").textContent = unit;
    this.element.querySelector("svg").setAttribute("viewBox", `0 0 ${BARS} 1`);
  }

  /** Without both samples it leaves a gap. So it does where a restart has set a counter back. */
  add(now, before) {
    const value = now && before ? this.#measure(now, before) : NaN;
    this.#values = [...this.#values.slice(1), value >= 0 && value < Infinity ? value : NaN];

    const known = this.#values.filter((each) => !Number.isNaN(each));
    const peak = Math.max(0, ...known);
    const barOf = (each, x) =>
      each > 0 ? `M${x} 1v${-Math.max(each / peak, LEAST_HEIGHT)}h0.7V1z` : "";
    const part = (selector) => this.element.querySelector(selector);
    part("path").setAttribute("d", this.#values.map(barOf).join(""));
    setText(part(".value"), now && known.length > 0 ? formatNumber(known.at(-1)) : "–");
    setText(part(".peak"), peak > 0 ? `peak ${formatNumber(peak)}` : "");
  }
}

function createCharts(groups) {
  return Object.entries(groups).flatMap(([title, rows]) => {
    const charts = rows.map((row) => new Chart(row));
    const group = fromTemplate("group");
    group.querySelector("h3").textContent = title;
    group.append(...charts.map((chart) => chart.element));
    byId("charts").append(group);
    return charts;
  });
}

async function takeSample() {
  const signal = AbortSignal.timeout(PATIENCE_MS);
  return parseMetrics(await (await request("metrics", { signal, quiet: true })).text());
}

function untilVisible() {
  return new Promise((resolve) =>
    document.addEventListener("visibilitychange", resolve, { once: true }),
  );
}

export async function watchActivity({ pools }) {
  const charts = createCharts(pools ? POOLING_GROUPS : GROUPS);
  const state = byId("activity-state");
  for (let before = null; ; ) {
    if (document.hidden) {
      await untilVisible();
      before = null;
      continue;
    }
    const now = await takeSample().catch(() => null);
    for (const chart of charts) chart.add(now, before);
    setText(state, now ? `Last ${BARS} seconds` : "No answer from /metrics");
    state.classList.toggle("lost", !now);
    before = now;
    await new Promise((resolve) => setTimeout(resolve, PERIOD_MS));
  }
}
