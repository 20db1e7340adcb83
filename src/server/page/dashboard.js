// The figures beside the chat, from /metrics.

const unescapeLabel = text => text.replace(/\\(.)/g, (_, letter) => letter === "n" ? "\n" : letter);

// From each name to its series, which are labels and a value.
function parseMetrics(text) {
  const metrics = new Map();
  for (const line of text.split("\n")) {
    const [, name, labelText, value] = line.match(/^([\w:]+)\{(.*)\} (\S+)$/s) ?? [];
    if (!name) continue;
    const labels = Object.fromEntries([...labelText.matchAll(/(\w+)="((?:[^"\\]|\\.)*)"/g)].map(([, name, text]) => [name, unescapeLabel(text)]));
    if (!metrics.has(name)) metrics.set(name, []);
    metrics.get(name).push({...labels, value: Number(value)});
  }
  return metrics;
}

// Series have a model's first name, which its other names and its adapters follow in the list.
function chosenLabel(metrics) {
  const labels = metrics.get("moraine:queue_full_total").map(series => series.model_name).filter(Boolean);
  return cards.slice(0, $("models").selectedIndex + 1).findLast(({id}) => labels.includes(id))?.id ?? labels[0] ?? "";
}

const ofModel = (metrics, label) =>
  new Map([...metrics].map(([name, all]) => [name, all.filter(series => series.model_name === label)]));

// A model that is not loaded has no series.
const valueOf = (metrics, name) => metrics.get(`vllm:${name}`)?.[0]?.value ?? 0;
let rates = Array(60).fill(0);

function showThroughput(now, before, seconds) {
  const rateOf = name => Math.max(0, valueOf(now, name) - valueOf(before, name)) / seconds;
  rates = [...rates.slice(1), rateOf("generation_tokens_total")];
  $("output-rate").textContent = count(rates.at(-1));
  $("prompt-rate").textContent = count(rateOf("prompt_tokens_total"));
  $("output-total").textContent = count(valueOf(now, "generation_tokens_total"));
  $("requests").textContent = `${valueOf(now, "num_requests_running")} running, ${valueOf(now, "num_requests_waiting")} waiting`;
  const top = Math.max(1, ...rates);
  const points = rates.map((rate, second) => `${second},${98 - 94 * rate / top}`);
  $("chart").firstChild.setAttribute("points", `-1,110 ${points.join(" ")} 60,110`);
}

function showCache(metrics) {
  const [shape] = metrics.get("vllm:cache_config_info") ?? [];
  $("cache").hidden = $("prefix-cache").hidden = !shape;
  if (!shape) return;
  const size = shape.block_size * shape.num_gpu_blocks;
  const use = valueOf(metrics, "kv_cache_usage_perc");
  $("cache-use").textContent = `${count(Math.round(use * size))} of ${count(size)} tokens`;
  $("cache-bar").style.width = use > 0 ? `max(3px, ${100 * use}%)` : 0;
}

function showPrefixCache(metrics) {
  const [hits, queries] = ["hits", "queries"].map(name => valueOf(metrics, `prefix_cache_${name}_total`));
  const rate = hits / Math.max(1, queries);
  $("prefix-tokens").textContent = `${count(hits)} of ${count(queries)} prompt tokens`;
  $("prefix-bar").style.width = `${100 * rate}%`;
  $("prefix-rate").textContent = `${percent(rate)} did not have to be computed again`;
}

function showDispatchers(series) {
  const steps = sum(series.map(({value}) => value));
  $("dispatchers").hidden = steps === 0;
  $("steps").textContent = `${count(steps)} steps`;
  $("mix").replaceChildren();
  $("legend").replaceChildren();
  series.sort((a, b) => a.method.localeCompare(b.method)).forEach(({method, value}, index) => {
    const share = element("i", "");
    const entry = element("span", "", element("i", ""), `${method} ${percent(value / steps)}`);
    share.style.flexGrow = value;
    for (const part of [share, entry]) part.style.setProperty("--colour", `var(--series-${index})`);
    $("mix").append(share);
    $("legend").append(entry);
  });
}

// ---- Experts

const layers = new Map();  // from a layer's number to its tokens by expert: in total, and with older ones fading
let pointedAt = null;      // as shares of the map's width and height

function countExperts(series) {
  for (const {layer, expert, value} of series) {
    if (!layers.has(Number(layer))) layers.set(Number(layer), {total: [], recent: []});
    const {total, recent} = layers.get(Number(layer));
    recent[expert] = 0.8 * (recent[expert] ?? 0) + Math.max(0, value - (total[expert] ?? value));
    total[expert] = value;
  }
}

// An even share has the middle colour, and three times that the hottest.
function heatColours() {
  const [cold, even, hot] = ["--cold", "--even", "--hot"].map(name => {
    const hex = getComputedStyle(document.body).getPropertyValue(name).trim();
    return [1, 3, 5].map(at => parseInt(hex.slice(at, at + 2), 16));
  });
  const blend = (from, to, share) => from.map((channel, i) => channel + (to[i] - channel) * share);
  return load => load < 1 ? blend(cold, even, load) : blend(even, hot, Math.min(1, (load - 1) / 2));
}

function showExperts() {
  $("experts").hidden = layers.size === 0;
  if (layers.size === 0) return;
  const numbers = [...layers.keys()].sort((a, b) => a - b);
  const loads = numbers.map(number => {
    const tokens = layers.get(number)[$("span").value];
    const evenShare = sum(tokens) / tokens.length;
    return tokens.map(amount => evenShare > 0 ? amount / evenShare : 0);
  });
  const image = new ImageData(loads[0].length, loads.length);
  const colourOf = heatColours();
  loads.flat().forEach((load, cell) => image.data.set([...colourOf(load), 255], 4 * cell));
  Object.assign($("heat"), {width: image.width, height: image.height}).getContext("2d").putImageData(image, 0, 0);

  const row = Math.floor(pointedAt?.y * image.height);
  const expert = Math.floor(pointedAt?.x * image.width);
  $("cell").textContent = loads[row]?.[expert] === undefined
    ? `${image.height} layers down, ${image.width} experts across`
    : `layer ${numbers[row]}, expert ${expert}: ${loads[row][expert].toFixed(2)}\u00D7 even`;
}

$("span").onchange = showExperts;
$("heat").onpointermove = $("heat").onpointerdown = ({offsetX, offsetY, target}) => {
  pointedAt = {x: offsetX / target.clientWidth, y: offsetY / target.clientHeight};
  showExperts();
};
$("heat").onmouseleave = () => {
  pointedAt = null;
  showExperts();
};

// ---- Once a second, while the page is seen

let last = null;

async function refresh() {
  const [health, response] = await Promise.all([fetch("health"), fetch("metrics", {headers: keyHeader()})]);
  const all = parseMetrics(await response.text());
  const label = chosenLabel(all);
  const now = {label, metrics: ofModel(all, label), time: performance.now()};
  if (last && last.label !== label) {
    last = null;
    rates.fill(0);
    layers.clear();
  }
  $("unloaded").hidden = now.metrics.get("moraine:model_loaded")?.[0].value !== 0;
  showThroughput(now.metrics, (last ?? now).metrics, last ? (now.time - last.time) / 1000 : 1);
  showCache(now.metrics);
  showPrefixCache(now.metrics);
  showDispatchers(now.metrics.get("moraine:moe_dispatch_total") ?? []);
  countExperts(now.metrics.get("moraine:expert_tokens_total") ?? []);
  showExperts();
  last = now;
  return health.ok ? "live" : "unhealthy";
}

async function watch() {
  if (!document.hidden) $("status").className = $("status").textContent = await refresh().catch(() => "offline");
  setTimeout(watch, 1000);
}

watch();
