// One answer: the chunks that make it up, and how it looks.

const joinRemarks = remarks => remarks.filter(Boolean).join(" \u00B7 ");

function describeProgress({total, cache, processed, time_ms}) {
  const computed = processed - cache;
  return joinRemarks([
    `reading the prompt: ${count(processed)} of ${count(total)} tokens`,
    cache > 0 && `${count(cache)} cached`,
    computed > 0 && processed < total && `${count(Math.ceil((total - processed) * time_ms / computed / 1000))} s left`,
  ]);
}

class Answer {
  reasoning = element("div", "reasoning");
  thoughts = element("details", "", element("summary", "", "Reasoning"), this.reasoning);
  content = element("div", "content");
  progressBar = element("div", "bar progress", element("i", ""), element("i", ""));  // cached, and computed
  remark = element("div", "");
  box = element("div", "assistant", this.thoughts, this.content, this.progressBar, this.remark);
  askedAt = performance.now();

  // `state` is all that a reload keeps. It has a remark once the answer has ended.
  constructor(state = {reasoning: "", content: "", remark: null, hasFailed: false}) {
    this.state = state;
    this.thoughts.open = true;
    this.progressBar.role = "progressbar";
    this.progressBar.ariaLabel = "Prompt";
  }

  add({choices: [choice] = [], usage, prompt_progress}) {
    const {reasoning, content} = choice?.delta ?? {};
    if (!prompt_progress || reasoning || content) this.firstAt ??= performance.now();
    this.progress = prompt_progress ?? this.progress;
    this.usage = usage ?? this.usage;
    this.finishReason = choice?.finish_reason ?? this.finishReason;
    this.state.reasoning += reasoning ?? "";
    this.state.content += content ?? "";
  }

  finish() {
    const {completion_tokens: tokens, prompt_tokens, prompt_tokens_details} = this.usage;
    this.state.remark = joinRemarks([
      `${count(tokens)} tokens`,
      tokens > 1 && `${count(1000 * (tokens - 1) / (performance.now() - this.firstAt))} tokens/s`,
      `first after ${count(this.firstAt - this.askedAt)} ms`,
      `${count(prompt_tokens_details.cached_tokens)} of ${count(prompt_tokens)} prompt tokens cached`,
      this.finishReason === "length" && "cut at the length limit",
    ]);
  }

  stop() {
    Object.assign(this.state, {remark: "stopped", hasFailed: false});
  }

  fail(message) {
    Object.assign(this.state, {remark: message, hasFailed: true});
  }

  show() {
    const {reasoning, content, remark, hasFailed} = this.state;
    this.box.ariaBusy = remark === null;
    this.thoughts.hidden = !reasoning;
    if (reasoning.length > this.reasoning.textContent.length) this.reasoning.textContent = reasoning;
    showMarkdown(this.content, content);

    const progress = remark === null && this.firstAt === undefined && this.progress;
    this.progressBar.hidden = !progress;
    if (progress) this.showProgress(progress);
    this.remark.className = hasFailed ? "error" : "note";
    this.remark.textContent = progress ? describeProgress(progress) : remark;
  }

  showProgress({total, cache, processed}) {
    const [cached, computed] = this.progressBar.children;
    cached.style.width = `${100 * cache / total}%`;
    computed.style.width = `${100 * (processed - cache) / total}%`;
    Object.assign(this.progressBar, {ariaValueMax: total, ariaValueNow: processed});
  }
}
