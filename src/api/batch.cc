#include "api/batch.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <deque>
#include <istream>
#include <list>

#include "api/call.h"
#include "api/doorbell.h"
#include "api/fields.h"
#include "api/ids.h"
#include "api/request_limits.h"
#include "api/routes.h"
#include "base/json.h"
#include "base/progress.h"
#include "base/sha256.h"

namespace moraine {
namespace {

// Escapes may triple a body. A longer line is not even parsed.
constexpr size_t kMaxLineBytes = 4 * kMaxBodyBytes;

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

// A line taken apart. With a `failure` it has no more than its id, if that.
struct LineRequest {
  std::string custom_id = "null";  // as JSON
  std::string method;
  std::string url;
  std::string body;
  std::optional<Failure> failure;

  explicit LineRequest(const InputLine& line) {
    try {
      if (line.text.size() > kMaxLineBytes) throw RequestError(body_too_large());
      // The parser would take it for the end.
      if (line.text.find('\0') != line.text.npos) throw Error("it has a zero byte; save the file as UTF-8");
      const Json json = parse_json(line.text, "it");
      read(Fields(json));
    } catch (const std::exception& exception) {
      failure = failure_of(exception);
      failure->message = fmt::format("line {}: {}", line.number, failure->message);
    }
  }

 private:
  void read(const Fields& line) {
    if (const Json* id = line.find("custom_id")) custom_id = to_text(*id);
    if (!line.has("url")) line.reject("url", "is required, such as \"/v1/chat/completions\"");
    url = line.string("url").value();
    const std::optional<Fields> fields = line.object("body");
    if (!fields) line.reject("body", "is required");
    if (fields->boolean("stream").value_or(false)) fields->reject("stream", "cannot be true in a batch");
    method = line.string("method").value_or("POST");
    body = to_text(*line.find("body"));
  }
};

// Reading a request draws its seeds, which those after it then do not get.
void use_up_seeds(ServedModel& model, const LineRequest& request) {
  try {
    if (!request.failure) route(model, request.method, request.url, request.body);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): its reply says so already
  }
}

// One line on its way from the input to the output.
class Entry {
 public:
  Entry(ServedModel& model, const LineRequest& request, Listener listener) : custom_id_(request.custom_id) {
    if (request.failure) {
      reply_ = error_reply(*request.failure);
    } else {
      call_.emplace(model, request.method, request.url, request.body, std::move(listener));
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
  std::string custom_id_;
  std::optional<Call> call_;
  Reply reply_;
};

// With a key more, it has something that answering again would not bring back.
bool is_batch_reply(const Json& line) {
  constexpr std::array kKeys = {"id", "custom_id", "response", "error"};
  return line.size() == kKeys.size() &&
         std::ranges::all_of(kKeys, [&](const char* key) { return line.contains(key); });
}

// A power cut may leave zeros where the rest should be.
bool is_cut_reply(std::string_view text) {
  constexpr std::string_view kStart = R"({"id":"batch_req_)";
  text = text.substr(0, text.find_last_not_of(std::string_view("\0\r", 2)) + 1);
  return text.starts_with(kStart) || kStart.starts_with(text);
}

}  // namespace

BatchSummary answer_batch(ServedModel& model, std::string_view input, int concurrency,
                          const std::function<void(std::string_view, bool)>& write, BatchSummary earlier) {
  const std::vector<InputLine> lines = filled_lines(input);
  if (model.options().seed) {
    for (int i = 0; i < earlier.num_requests; ++i) use_up_seeds(model, LineRequest(lines[i]));
  }

  BatchSummary summary = earlier;
  Progress progress("Answering", std::ssize(lines) - earlier.num_requests);
  Doorbell doorbell;
  std::deque<Entry> unwritten;
  std::list<Entry*> running;  // a long request delays the writing of those behind it, but not their running

  for (auto next = lines.begin() + earlier.num_requests; next != lines.end() || !running.empty();) {
    if (next != lines.end() && std::ssize(running) < concurrency) {
      running.push_back(&unwritten.emplace_back(model, LineRequest(*next++), doorbell.listener()));
    } else {
      doorbell.wait();
    }
    progress.advance(running.remove_if([](Entry* entry) { return entry->poll(); }));
    for (; !unwritten.empty() && unwritten.front().done(); unwritten.pop_front()) {
      const std::string reply = unwritten.front().output_line();
      write(reply, unwritten.front().failed());
      summary.add(reply, unwritten.front().failed());
    }
  }
  return summary;
}

std::optional<BatchSummary> survey_replies(std::istream& file) {
  BatchSummary summary;
  // Weights may go on for gigabytes without a line's end. 0xEF starts a byte-order mark.
  while ((file >> std::ws).peek() == '{' || file.peek() == 0xEF ||
         (file.peek() == 0 && summary.num_requests > 0)) {
    std::string text;
    std::getline(file, text);
    try {
      const Json line = parse_json(text, "a line");
      if (!is_batch_reply(line)) return std::nullopt;
      summary.add(text, !line["error"].is_null());
    } catch (const Error&) {
      if (!is_cut_reply(text)) return std::nullopt;
      break;
    }
  }
  return (file >> std::ws).eof() && !file.bad() ? std::optional(summary) : std::nullopt;
}

BatchSummary count_replies(std::string_view input, std::istream& replies) {
  const std::vector<InputLine> lines = filled_lines(input);
  BatchSummary summary;
  for (std::string text; std::getline(replies, text) && !replies.eof();) {
    const int index = summary.num_requests;
    Json reply;
    try {
      reply = parse_json(text, fmt::format("its line {}", index + 1));
    } catch (const Error&) {
      if (replies.peek() == EOF) break;  // an editor has ended the half line
      throw;
    }
    if (index == std::ssize(lines) || !reply.contains("custom_id") || !reply.contains("error") ||
        to_text(reply["custom_id"]) != LineRequest(lines[index]).custom_id) {
      throw Error("its line {0} is not the reply to request {0}", index + 1);
    }
    summary.add(text + '\n', !reply["error"].is_null());
  }
  if (replies.bad()) throw Error("it cannot be read: {}", errno_text());
  return summary;
}

int next_line_number(std::string_view input, int num_requests) {
  return num_requests == 0 ? 1 : filled_lines(input).at(num_requests - 1).number + 1;
}

std::string batch_digest(std::string_view input) {
  Sha256 of_lines;
  for (const InputLine& line : filled_lines(input)) of_lines.add(Sha256().add(line.text).finish());
  return fmt::format("{:02x}", fmt::join(of_lines.finish(), ""));
}

}  // namespace moraine
