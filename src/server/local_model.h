#pragma once

#include <optional>

#include "api/call.h"
#include "server/backend.h"
#include "server/metrics.h"
#include "server/options.h"
#include "server/stall_detector.h"

namespace moraine {

// Answers requests with a model in this process.
class LocalModel final : public Backend {
 public:
  // `on_beat` is called in each one in which the engine is not stuck.
  LocalModel(ServedModel& model, const ServerOptions& options, std::function<void()> on_beat);

  std::vector<std::string> names() const override { return {model_.name()}; }
  Wire::Awaitable<void> answer(Connection& client) override;
  Wire::Awaitable<std::vector<std::string>> metrics(Connection& client, bool with_routing) override;
  void watch() override;
  void require_health() const override;
  void end_requests() override;

 private:
  void require_room_in_engine() const;
  Wire::Awaitable<void> start(Connection& client, std::optional<Call>& call);
  Wire::Awaitable<void> send_stream(Connection& client, Call& call) const;

  ServedModel& model_;
  const ServerOptions& options_;
  std::function<void()> on_beat_;
  Metrics metrics_{model_};
  StallDetector stalls_{options_.stall_timeout};
};

}  // namespace moraine
