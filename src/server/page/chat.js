// The conversation: asking, following the stream, and keeping it over a reload.

let turns = [];        // each a question and its Answer
let answering = null;  // the AbortController of the answer under way

async function* chunksOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  while (true) {
    const {value, done} = await reader.read();
    if (done) throw new Error("the answer was cut off");
    const lines = (unread + value).split("\n");
    unread = lines.pop();
    for (const line of lines.filter(line => line.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
}

// Follows the answer down, unless the reader has scrolled away.
function showInLog(answer) {
  const log = $("log");
  const wasAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
  answer.show();
  if (wasAtEnd) log.scrollTop = log.scrollHeight;
}

// Showing takes a parse and a layout, so it is done once a frame.
let frame = null;

function showSoon(answer) {
  frame ??= requestAnimationFrame(() => {
    frame = null;
    showInLog(answer);
  });
}

function addTurn(question, answer) {
  turns.push({question, answer});
  answer.show();
  $("log").append(element("div", "user", question), answer.box);
  $("log").scrollTop = $("log").scrollHeight;
}

function keepTurns() {
  $("unkept").hidden = remember("turns", turns.map(({question, answer}) => ({question, answer: answer.state})));
}

// A turn that failed stays out, or it would fail every later one too.
const pastMessages = () => turns.filter(({answer}) => answer.state.content).flatMap(({question, answer}) => [
  {role: "user", content: question},
  {role: "assistant", content: answer.state.content},
]);

function setAnswering(controller) {
  answering = controller;
  $("send").hidden = Boolean(controller);
  $("stop").hidden = !controller;
}

async function ask(question) {
  const body = JSON.stringify({
    model: chosenCard()?.id,
    messages: [...systemMessages(), ...pastMessages(), {role: "user", content: question}],
    ...samplingFields(),
    stream: true,
    stream_options: {include_usage: true},
    return_progress: true,
  });
  const answer = new Answer();
  addTurn(question, answer);
  setAnswering(new AbortController());
  try {
    const response = await api("v1/chat/completions", {method: "POST", body, signal: answering.signal});
    for await (const chunk of chunksOf(response)) {
      answer.add(chunk);
      showSoon(answer);
    }
    answer.finish();
  } catch (error) {
    answering.signal.aborted ? answer.stop() : answer.fail(error.message);
  }
  showInLog(answer);
  setAnswering(null);
  keepTurns();
}

$("ask").onsubmit = event => {
  event.preventDefault();
  if (answering || !$("prompt").value.trim()) return;
  ask($("prompt").value);
  $("prompt").value = "";
};
$("prompt").onkeydown = event => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  $("ask").requestSubmit();
};
$("stop").onclick = () => answering?.abort();
$("clear").onclick = () => {
  answering?.abort();
  turns = [];
  keepTurns();
  $("log").replaceChildren();
};

// Leaving the page breaks the stream off, which is no failure of the server's.
addEventListener("pagehide", () => {
  if (!answering) return;
  answering.abort();
  turns.at(-1)?.answer.stop();
  keepTurns();
});

for (const {question, answer} of recall("turns") ?? []) addTurn(question, new Answer(answer));
