#include "server/request_record.h"

#include <algorithm>
#include <array>

#include "api/ids.h"
#include "api/routes.h"
#include "base/log.h"

namespace moraine {
namespace {

// One word of visible ASCII, which can neither end a line nor pass for another field.
std::string as_safe_word(std::string_view text) {
  constexpr size_t kMaxBytes = 200;
  std::string word;
  for (const unsigned char byte : text.substr(0, kMaxBytes)) {
    const bool is_safe = byte > ' ' && byte <= '~' && byte != '"' && byte != '\\';
    word += is_safe ? std::string(1, byte) : fmt::format("%{:02X}", byte);
  }
  return word.empty() ? "-" : word;
}

double milliseconds(Timeline::Time from, Timeline::Time to) {
  return std::chrono::duration<double, std::milli>(to - from).count();
}

// Labels come from short lists, or any client could add series without end. These are vLLM's.
std::string_view handler_label(std::string_view path) {
  return path == "/" ? path : route_pattern(path).value_or("none");
}

std::string_view method_label(std::string_view method) {
  constexpr auto kMethods = std::to_array<std::string_view>({"GET", "POST", "PUT", "DELETE", "OPTIONS"});
  return std::ranges::count(kMethods, method) > 0 ? method : "other";
}

}  // namespace

Provenance provenance_of(const HttpRequest& request, std::string client) {
  const std::string_view id = request.header("x-request-id");
  return {id.empty() ? random_id("") : as_safe_word(id), std::move(client)};
}

RequestRecord::RequestRecord(const HttpRequest& request, Provenance provenance, const RequestLogOptions& log)
    : is_logged_(log.is_on && std::ranges::count(log.unlogged_paths, request.path) == 0),
      provenance_(std::move(provenance)),
      method_(request.method),
      path_(request.path) {}

void RequestRecord::count(HttpMetrics& metrics) const {
  if (is_probe(path_) || path_ == "/version") return;
  metrics.on_response(handler_label(path_), method_label(method_), status_,
                      milliseconds(provenance_.began_at, std::chrono::steady_clock::now()) / 1000);
}

void RequestRecord::log(bool was_delivered) const {
  if (is_probe(path_) || !is_logged_ || fate_ == Fate::handed_over) return;
  log_info("request id={} client={} method={} route={}{} status={}{} total_ms={:.0f}", id(),
           provenance_.client, as_safe_word(method_), as_safe_word(path_),
           model_.empty() ? "" : " model=" + as_safe_word(model_), status_, describe_outcome(was_delivered),
           milliseconds(provenance_.began_at, std::chrono::steady_clock::now()));
}

std::string RequestRecord::describe_outcome(bool was_delivered) const {
  if (fate_ == Fate::lost) return " finish=error";
  if (!ending_) {
    if (!was_delivered) return " finish=abort";
    return status_ >= 400 ? " finish=refused" : "";
  }
  std::string text = fmt::format(" prompt_tokens={} cached_tokens={} output_tokens={}", num_prompt_tokens_,
                                 num_cached_tokens_, num_output_tokens_);
  if (earliest_) {
    text += fmt::format(" queue_ms={:.0f} ttft_ms={:.0f}",
                        milliseconds(earliest_->arrived_at, earliest_->scheduled_at),
                        milliseconds(earliest_->arrived_at, earliest_->first_output_at));
  }
  constexpr std::array kNames = {"stop", "length", "abort", "error"};
  const Ending ending = was_delivered ? *ending_ : std::max(*ending_, Ending::abort);
  return fmt::format("{} finish={}", text, kNames[static_cast<int>(ending)]);
}

void RequestRecord::on_progress(const PromptProgress& progress) {
  constexpr std::chrono::seconds kInterval(5);
  const Timeline::Time now = std::chrono::steady_clock::now();
  if (!is_logged_ || progress.num_done == progress.num_tokens || now - progress_logged_at_ < kInterval) {
    return;
  }
  progress_logged_at_ = now;
  log_info("progress of {}: {} of {} prompt tokens, {:.0f} a second", id(), progress.num_done,
           progress.num_tokens,
           (progress.num_done - progress.num_cached) / std::chrono::duration<double>(progress.taken).count());
}

void RequestRecord::on_output(const Timeline& timeline, int num_new_tokens) {
  metrics_->on_output(timeline, num_new_tokens);
  if (!earliest_) earliest_ = timeline;
}

void RequestRecord::on_finish(const Timeline& timeline, FinishReason reason) {
  metrics_->on_finish(timeline, reason);
  const Ending unless_failed = reason == FinishReason::stop ? Ending::stop : Ending::length;
  add_choice(timeline, reason == FinishReason::error ? Ending::error : unless_failed);
}

void RequestRecord::on_abort(const Timeline& timeline) {
  metrics_->on_abort();
  add_choice(timeline, Ending::abort);
}

void RequestRecord::add_choice(const Timeline& timeline, Ending ending) {
  if (timeline.is_first_of_prompt) {
    num_prompt_tokens_ += timeline.num_prompt_tokens;
    num_cached_tokens_ += timeline.num_cached_tokens;
  }
  num_output_tokens_ += timeline.num_output_tokens;
  ending_ = std::max(ending_.value_or(ending), ending);
}

}  // namespace moraine
