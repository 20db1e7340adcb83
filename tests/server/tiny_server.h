#pragma once

#include <condition_variable>
#include <thread>

#include "server/server.h"
#include "support/http_client.h"
#include "support/paths.h"
#include "support/polling.h"

namespace moraine::testing {

inline constexpr const char* kCompletions = "/v1/completions";
inline constexpr std::string_view kShort = R"({"prompt": [9, 8], "max_tokens": 4, "ignore_eos": true})";
inline constexpr std::string_view kShortStream = R"({"prompt": [9, 8], "max_tokens": 4, "stream": true})";

// A tiny real model behind a free loopback port.
class TinyServer {
 public:
  explicit TinyServer(ServerOptions options = {},
                      const EngineOptions& engine_options = {.device = {.threads = 1}},
                      const char* model = "models/qwen3", const MediaOptions& media = {})
      : model_(open_checkpoint(fixture(model)), engine_options, {.names = {"tiny \"one\""}, .media = media}),
        server_(on_any_port(std::move(options))),
        thread_([this] { server_.run(model_); }) {}

  ~TinyServer() { server_.drain({}); }

  void drain(ServerOptions::Duration patience) { server_.drain(patience); }
  void await_end() { thread_.join(); }

  int port() const { return server_.port(); }
  Engine& engine() { return model_.engine(); }

  // On a connection of its own.
  HttpResponse request(std::string_view path, std::string_view body = {},
                       std::string_view headers = {}) const {
    return HttpClient(port()).request(path, body, headers);
  }

  double metric(const std::string& name, std::string_view label = {}) const {
    return read_metric(port(), name, label);
  }

 private:
  static ServerOptions on_any_port(ServerOptions options) {
    options.port = 0;
    return options;
  }

  ServedModel model_;
  Server server_;
  std::jthread thread_;
};

// Holds the engine between steps, from the sink of a request of its own, so that no test is a race.
class Brake {
 public:
  explicit Brake(Engine& engine) {
    engine.submit({.prompt = {1}, .max_tokens = 4000}, [state = state_](const Output& /*output*/) {
      std::unique_lock lock(state->mutex);
      ++state->num_done;
      state->changed.notify_all();
      state->changed.wait(lock, [&] { return state->released || state->num_done < state->num_allowed; });
      return !state->released;
    });
    step(1);
  }

  ~Brake() {
    const std::scoped_lock lock(state_->mutex);
    state_->released = true;
    state_->changed.notify_all();
  }

  void step(int count) {
    std::unique_lock lock(state_->mutex);
    state_->num_allowed += count;
    state_->changed.notify_all();
    state_->changed.wait(lock, [this] { return state_->num_done == state_->num_allowed; });
  }

 private:
  struct State {
    std::mutex mutex;
    std::condition_variable changed;
    int num_allowed = 0;
    int num_done = 0;
    bool released = false;
  };
  std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace moraine::testing
