// Whatever comes from the server goes into the page as text nodes. Addresses are relative, so that a proxy may
// serve it all under a prefix.
const $ = id => document.getElementById(id);
const sum = numbers => numbers.reduce((a, b) => a + b, 0);
const count = number => number.toLocaleString("en", {maximumFractionDigits: number < 100 ? 1 : 0});
const percent = share => `${count(100 * share)}%`;

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), {className});
  made.append(...children);
  return made;
}

// What outlasts a reload, in this tab only. A browser may refuse storage, or have no room in it.
function recall(name) {
  try {
    return JSON.parse(sessionStorage.getItem(`moraine.v1.${name}`));
  } catch {
    return null;
  }
}

function remember(name, value) {
  try {
    sessionStorage.setItem(`moraine.v1.${name}`, JSON.stringify(value));
    return true;
  } catch {
    return false;
  }
}

// ---- The key, which lives only as long as the page

let key = "";

function askForKey() {
  $("key").placeholder = key ? "That key is wrong" : "This server needs an API key";
  $("key").value = "";
  $("unlock").hidden = false;
  $("ask").hidden = true;
  $("key").focus();
}

const keyHeader = () => key ? {Authorization: `Bearer ${key}`} : {};

async function api(path, options = {}) {
  const headers = {"Content-Type": "application/json", ...keyHeader()};
  const response = await fetch(path, {...options, headers});
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  // Only now, so that the caller hears of the refusal before anything more is typed.
  if (response.status === 401) askForKey();
  throw new Error(body?.error?.message ?? `the server answered ${response.status}`);
}

// ---- The model, among all the names that the server has

let cards = [];

const chosenCard = () => cards[$("models").selectedIndex];

function showChosenModel() {
  const card = chosenCard();
  $("model").textContent = card.id;
  document.title = `${card.id} \u00B7 moraine`;
  $("prompt").disabled = $("send").disabled = !card.generates;
  $("prompt").placeholder = card.generates ? "Ask something" : "This model embeds or scores texts, and does not chat";
}

$("models").onchange = () => {
  remember("model", chosenCard().id);
  showChosenModel();
};

async function enter() {
  cards = (await (await api("v1/models")).json()).data;
  $("models").replaceChildren(...cards.map(({id}) => element("option", "", id)));
  $("models").selectedIndex = cards.indexOf(cards.find(({id}) => id === recall("model")) ?? cards.find(card => card.generates) ?? cards[0]);
  $("model").hidden = cards.length > 1;
  $("choice").hidden = cards.length === 1;
  showChosenModel();
  $("unlock").hidden = true;
  $("ask").hidden = false;
}

$("unlock").onsubmit = event => {
  event.preventDefault();
  key = $("key").value.trim();
  enter().then(() => $("prompt").focus(), askForKey);
};

enter().catch(() => {});  // a 401 has asked for the key, and the status tells of the rest
