#pragma once

#include <optional>
#include <string>

#include "api/generation.h"
#include "server/http.h"
#include "server/metrics.h"
#include "server/options.h"

namespace moraine {

// What becomes of one HTTP request, for the log and the metrics. It never sees a body or a query.
class RequestRecord final : public Observer {
 public:
  RequestRecord(const HttpRequest& request, std::string client, Metrics& metrics,
                const RequestLogOptions& log);

  // The client's X-Request-Id, made safe for a header and a log, or else a new one.
  const std::string& id() const { return id_; }

  void set_status(int status) { status_ = status; }

  // Once, after the request's generation is destroyed.
  void publish(bool was_delivered) const;

  void on_progress(const PromptProgress& progress) override;
  void on_output(const Timeline& timeline, int num_new_tokens) override;
  void on_finish(const Timeline& timeline, FinishReason reason) override;
  void on_abort(const Timeline& timeline) override;

 private:
  // Of several choices, the later in this list stands for the request.
  enum class Ending { stop, length, abort, error };

  void add_choice(const Timeline& timeline, Ending ending);
  std::string describe_outcome(bool was_delivered) const;

  Metrics& metrics_;
  bool is_logged_;
  std::string id_;
  std::string client_;
  std::string method_;
  std::string path_;
  Timeline::Time began_at_ = std::chrono::steady_clock::now();
  Timeline::Time progress_logged_at_ = began_at_;
  int status_ = 499;  // nginx's, for a client that has left before any

  // Over all choices, as "usage" counts them.
  int64_t num_prompt_tokens_ = 0;
  int64_t num_cached_tokens_ = 0;
  int64_t num_output_tokens_ = 0;
  std::optional<Timeline> earliest_;  // to have had a token
  std::optional<Ending> ending_;
};

}  // namespace moraine
