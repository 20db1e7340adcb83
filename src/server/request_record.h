#pragma once

#include <optional>
#include <string>

#include "api/generation.h"
#include "server/http.h"
#include "server/metrics.h"
#include "server/options.h"

namespace moraine {

// Where and when a request came in.
struct Provenance {
  std::string id;  // the client's X-Request-Id, made safe for a header and a log, or else a new one
  std::string client;
  Timeline::Time began_at = std::chrono::steady_clock::now();
};

Provenance provenance_of(const HttpRequest& request, std::string client);

// What becomes of one HTTP request, for the log and the metrics. It never sees a body or a query.
class RequestRecord final : public Observer {
 public:
  RequestRecord(const HttpRequest& request, Provenance provenance, const RequestLogOptions& log);

  const Provenance& provenance() const { return provenance_; }
  const std::string& id() const { return provenance_.id; }

  // Among several models.
  const std::string& model() const { return model_; }
  void set_model(std::string name) { model_ = std::move(name); }

  void set_status(int status) { status_ = status; }

  // Before it observes anything.
  void feed(Metrics& metrics) { metrics_ = &metrics; }

  // The model's process knows more of the request, and so writes the line, unless it is lost meanwhile.
  void hand_over() { fate_ = Fate::handed_over; }
  void take_back_as_lost() { fate_ = Fate::lost; }

  // Once each, after the request's generation is destroyed.
  void count(HttpMetrics& metrics) const;
  void log(bool was_delivered) const;

  void on_progress(const PromptProgress& progress) override;
  void on_output(const Timeline& timeline, int num_new_tokens) override;
  void on_finish(const Timeline& timeline, FinishReason reason) override;
  void on_abort(const Timeline& timeline) override;

 private:
  // Of several choices, the later in this list stands for the request.
  enum class Ending { stop, length, abort, error };
  enum class Fate { answered_here, handed_over, lost };

  void add_choice(const Timeline& timeline, Ending ending);
  std::string describe_outcome(bool was_delivered) const;

  Metrics* metrics_ = nullptr;
  bool is_logged_;
  Provenance provenance_;
  std::string method_;
  std::string path_;
  std::string model_;
  Fate fate_ = Fate::answered_here;
  Timeline::Time progress_logged_at_ = provenance_.began_at;
  int status_ = 499;  // nginx's, for a client that has left before any

  // Over all choices, as "usage" counts them.
  int64_t num_prompt_tokens_ = 0;
  int64_t num_cached_tokens_ = 0;
  int64_t num_output_tokens_ = 0;
  std::optional<Timeline> earliest_;  // to have had a token
  std::optional<Ending> ending_;
};

}  // namespace moraine
