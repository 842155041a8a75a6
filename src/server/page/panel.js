// The plan and the live cache.
import { byId, element } from "./dom.js";

const PARTS = {
  weights: "Weights",
  kv_cache: "KV cache",
  activation: "Activations",
  encoder_cache: "Encoder cache",
  reserve: "Reserve",
};
const CHART = { width: 120, height: 40, samples: 61 };
const shares = [];

const count = (number) => number.toLocaleString("en");

function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${Number((bytes / 1024 ** power).toFixed(2))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

const row = (name, value, className = "") => [element("dt", { className }, name), element("dd", {}, value)];
const showFacts = (id, facts) => byId(id).replaceChildren(...Object.entries(facts).flatMap((fact) => row(...fact)));

function describeRank(rank, index) {
  const bytes = (part) => rank[`${part}_bytes`];
  const parts = Object.keys(PARTS).filter(bytes);
  const segments = parts.map((part) => {
    const segment = element("span", { className: part });
    segment.style.flexGrow = (100 * bytes(part)) / rank.total_bytes;
    return segment;
  });
  return [
    element("h3", {}, `Rank ${index}, ${rank.device}`, element("span", {}, size(rank.total_bytes))),
    element("div", { className: "bar" }, ...segments),
    element("dl", {}, ...parts.flatMap((part) => row(PARTS[part], size(bytes(part)), part))),
  ];
}

export function showPlan(plan) {
  showFacts("plan", {
    "Model": plan.architecture.replace(/For[A-Z]\w+$/, ""),
    "Stored as": plan.quantization === "none" ? plan.dtype : plan.quantization,
    "Context": `${count(plan.max_model_len)} tokens`,
    "Cache holds": plan.kv_cache_tokens ? `${count(plan.kv_cache_tokens)} tokens` : "no cache is needed",
    "Ranks × stages": `${plan.tensor_parallel_size} × ${plan.pipeline_parallel_size}`,
    ...(plan.data_parallel_size > 1 && { "Replicas": String(plan.data_parallel_size) }),
    "Host memory": size(plan.host_bytes),
  });
  byId("ranks").replaceChildren(...plan.ranks.flatMap(describeRank));
  byId("notes").replaceChildren(...plan.notes.map((note) => element("li", {}, note)));
}

export function showLoad(load) {
  byId("cache-text").textContent = `${count(load.blocks_used)} of ${count(load.blocks_total)} blocks`;
  showFacts("load", {
    "Running": count(load.running),
    "Waiting": count(load.waiting),
    "Tokens computed": count(load.computed_tokens),
    "Preemptions": count(load.preemptions),
    "Host pool": `${size(load.host_pool_used)} of ${size(load.host_pool_total)}`,
  });
  shares.unshift(load.blocks_used / Math.max(load.blocks_total, 1));
  shares.splice(CHART.samples);
  const x = (age) => CHART.width * (1 - age / (CHART.samples - 1));
  const line = shares.map((share, age) => `${x(age)},${CHART.height * (1 - share)}`);
  const floor = [`${x(shares.length - 1)},${CHART.height}`, `${x(0)},${CHART.height}`];
  byId("cache-history").setAttribute("points", [...line, ...floor].join(" "));
}
