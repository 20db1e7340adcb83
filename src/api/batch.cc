#include "api/batch.h"

#include <deque>
#include <list>

#include "api/call.h"
#include "api/doorbell.h"
#include "api/fields.h"
#include "api/ids.h"
#include "base/json.h"
#include "base/progress.h"

namespace moraine {
namespace {

struct InputLine {
  int number;
  std::string_view text;
};

std::vector<InputLine> filled_lines(std::string_view input) {
  std::vector<InputLine> lines;
  for (int number = 1; !input.empty(); ++number) {
    const std::string_view text = input.substr(0, input.find_first_of("\r\n"));
    input.remove_prefix(text.size());
    if (input.starts_with('\r')) input.remove_prefix(1);
    if (input.starts_with('\n')) input.remove_prefix(1);
    if (text.find_first_not_of(" \t") != std::string_view::npos) lines.push_back({number, text});
  }
  return lines;
}

// One line on its way from the input to the output.
class Entry {
 public:
  Entry(ServedModel& model, const InputLine& line, Listener listener) {
    try {
      const Json json = parse_json(line.text, "it");
      start(model, Fields(json), std::move(listener));
    } catch (const std::exception& exception) {
      Failure failure = failure_of(exception);
      failure.message = fmt::format("line {}: {}", line.number, failure.message);
      reply_ = error_reply(failure);
    }
  }

  // Returns whether the entry is done.
  bool poll() {
    if (call_ && call_->ready()) {
      reply_ = call_->take_reply();
      call_.reset();
    }
    return done();
  }

  bool done() const { return !call_; }
  bool failed() const { return reply_.status != 200; }

  std::string output_line() const {
    const std::string error = failed() ? to_text(parse_json(reply_.body, "a reply")["error"]) : "null";
    return fmt::format(
        R"({{"id":"{}","custom_id":{},"response":{{"status_code":{},"request_id":"{}","body":{}}},)"
        R"("error":{}}})"
        "\n",
        random_id("batch_req_"), custom_id_, reply_.status, random_id("req_"), reply_.body, error);
  }

 private:
  void start(ServedModel& model, const Fields& line, Listener listener) {
    if (const Json* id = line.find("custom_id")) custom_id_ = to_text(*id);
    const std::optional<std::string> url = line.string("url");
    if (!url) line.reject("url", "is required, such as \"/v1/chat/completions\"");
    const std::optional<Fields> body = line.object("body");
    if (!body) line.reject("body", "is required");
    if (body->boolean("stream").value_or(false)) body->reject("stream", "cannot be true in a batch");
    call_.emplace(model, line.string("method").value_or("POST"), *url, to_text(*line.find("body")),
                  std::move(listener));
  }

  std::string custom_id_ = "null";  // as JSON
  std::optional<Call> call_;
  Reply reply_;
};

}  // namespace

BatchSummary answer_batch(ServedModel& model, std::string_view input, int concurrency,
                          const std::function<void(std::string_view)>& write) {
  const std::vector<InputLine> lines = filled_lines(input);
  BatchSummary summary{.num_requests = static_cast<int>(lines.size())};
  Progress progress("Answering", lines.size());
  Doorbell doorbell;
  std::deque<Entry> unwritten;
  std::list<Entry*> running;  // a long request delays the writing of those behind it, but not their running

  for (auto next = lines.begin(); next != lines.end() || !running.empty();) {
    if (next != lines.end() && std::ssize(running) < concurrency) {
      running.push_back(&unwritten.emplace_back(model, *next++, doorbell.listener()));
    } else {
      doorbell.wait();
    }
    progress.advance(running.remove_if([](Entry* entry) { return entry->poll(); }));
    for (; !unwritten.empty() && unwritten.front().done(); unwritten.pop_front()) {
      summary.num_failed += unwritten.front().failed() ? 1 : 0;
      write(unwritten.front().output_line());
    }
  }
  return summary;
}

}  // namespace moraine
