#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "api/generation.h"
#include "api/served_model.h"

namespace moraine {

// What /metrics reports, under vLLM's names. Any thread may use it.
class Metrics {
 public:
  explicit Metrics(ServedModel& model);
  ~Metrics();

  // In Prometheus' text format. What a prompt adds to the series of routing is its fingerprint, which guesses
  // can be tested against.
  std::string text(bool with_routing) const;

  // Of each choice.
  void on_output(const Timeline& timeline, int num_new_tokens);
  void on_finish(const Timeline& timeline, FinishReason reason);
  void on_abort();

  // Of each HTTP request.
  void on_queue_full();
  void on_response(std::string_view handler, std::string_view method, int status, double duration_s);

 private:
  struct Requests;

  ServedModel& model_;
  std::unique_ptr<Requests> requests_;
};

}  // namespace moraine
