#pragma once

#include <memory>
#include <string>

#include "api/generation.h"
#include "api/served_model.h"

namespace moraine {

// What /metrics reports, under vLLM's names. Any thread may use it.
class Metrics final : public Observer {
 public:
  explicit Metrics(ServedModel& model);
  ~Metrics() override;

  // In Prometheus' text format. What a prompt adds to the series of routing is its fingerprint, which guesses
  // can be tested against.
  std::string text(bool with_routing) const;

  void on_output(const Timeline& timeline, int num_new_tokens) override;
  void on_finish(const Timeline& timeline, FinishReason reason) override;
  void on_abort() override;
  void on_queue_full();

 private:
  struct Requests;

  ServedModel& model_;
  std::unique_ptr<Requests> requests_;
};

}  // namespace moraine
