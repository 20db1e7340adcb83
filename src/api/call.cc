#include "api/call.h"

#include <fmt/core.h>

#include "api/ids.h"

namespace moraine {
namespace {

// With its length in front, no salt that a client chooses can spell another tenant.
void add_salt(const ServedModel& model, Task& task, std::string_view tenant) {
  const std::string salt =
      model.shares_prefixes() ? fmt::format("{}:{}", tenant.size(), tenant) : random_id("-");
  for (Request& choice : task.choices) choice.cache_salt.insert(0, salt);
}

}  // namespace

Call::Call(ServedModel& model, std::string_view method, std::string_view path, std::string_view body,
           Listener listener, std::string_view tenant, FetchPolicy fetching)
    : path_(path) {
  try {
    Outcome answer = route(model, method, path, body, fetching, tenant);
    if (Job* job = std::get_if<Job>(&answer)) {
      const bool stream = job->task.stream;
      has_long_events_ = job->task.choices.front().prompt_logprobs.has_value();
      add_salt(model, job->task, tenant);
      if (job->transfer.source) fetch_prompts(model, *job->transfer.source, job->task);
      if (job->transfer.is_offered) offer_ = offer_prompts(model, job->task);
      generation_.emplace(model, std::move(job->task), std::move(listener));
      writer_ = std::move(job->writer);
      streams_ = stream;
    } else if (PoolingJob* pooling = std::get_if<PoolingJob>(&answer)) {
      Task task{.choices = std::move(pooling->inputs)};
      add_salt(model, task, tenant);
      generation_.emplace(model, std::move(task), std::move(listener));
      pooled_body_ = std::move(pooling->body);
    } else if (Reply* reply = std::get_if<Reply>(&answer)) {
      reply_ = std::move(*reply);
    } else {
      is_deferred_ = true;
    }
  } catch (const std::exception& exception) {
    reply_ = error_reply(failure_of(exception), path_);
  }
}

Reply Call::take_reply() {
  if (!generation_) return std::move(reply_);
  try {
    const std::vector<Delta> choices = generation_->take();
    if (offer_) return {.body = offer_(writer_->body(choices))};
    if (writer_) return {.body = writer_->body(choices)};
    std::vector<std::span<const float>> outputs;
    outputs.reserve(choices.size());
    for (const Delta& choice : choices) outputs.emplace_back(choice.output.pooled);
    return {.body = pooled_body_(outputs)};
  } catch (const std::exception& exception) {
    return error_reply(failure_of(exception), path_);
  }
}

std::string Call::take_events() {
  std::string events;
  try {
    for (const Delta& delta : generation_->take()) {
      events += delta.output.progress ? writer_->progress_events(delta) : writer_->events(delta);
    }
    if (!generation_->ended()) return events;
    events += writer_->closing_events();
  } catch (const std::exception& exception) {
    events += writer_->failure_events(failure_of(exception));
  }
  generation_.reset();
  return events;
}

}  // namespace moraine
