#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "api/generation.h"
#include "api/served_model.h"

namespace moraine {

// What /metrics reports of a model that is loaded, under vLLM's names. Any thread may use it.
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

 private:
  struct Requests;

  ServedModel& model_;
  std::unique_ptr<Requests> requests_;
};

// The same of the HTTP requests for one model, loaded or not.
class HttpMetrics {
 public:
  explicit HttpMetrics(const std::string& model_name);
  ~HttpMetrics();

  std::string text() const;

  void on_response(std::string_view handler, std::string_view method, int status, double duration_s);

 private:
  struct Responses;
  std::unique_ptr<Responses> responses_;
};

// Of one among several models.
struct LoadStats {
  bool is_loaded = false;
  int num_waiting = 0;  // requests
  int num_loads = 0;
  int num_failures = 0;
};

std::string load_metrics(const std::string& model_name, const LoadStats& stats);

}  // namespace moraine
