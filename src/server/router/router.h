#pragma once

#include <optional>

#include "server/backend.h"
#include "server/router/model_pool.h"
#include "server/router/upstream.h"

namespace moraine {

// Answers requests with several models, each in a process of its own that nobody else can reach.
class Router final : public Backend {
 public:
  // As ModelPool's.
  Router(boost::asio::io_context& io, std::vector<RoutedModel> models, const MachineBudget& budget,
         const ServerOptions& options);

  std::vector<std::string> names() const override;
  Wire::Awaitable<void> answer(Connection& client) override;
  Wire::Awaitable<std::vector<std::string>> metrics(Connection& client, bool with_routing) override;
  void watch() override { pool_.count_beat(); }
  void require_health() const override;
  void end_requests() override { pool_.close(); }

 private:
  // The lease is the last to go, when the model has no more to do for the request.
  struct Relay {
    std::optional<ModelPool::Lease> lease;
    std::optional<Upstream> upstream;
  };

  Wire::Awaitable<void> forward(Connection& client, Relay& relay);
  Wire::Awaitable<Descriptor> await_model(Connection& client, ModelPool::Lease& lease) const;

  boost::asio::io_context& io_;
  const ServerOptions& options_;
  responses::MemoryStore store_;
  ModelPool pool_;
};

}  // namespace moraine
