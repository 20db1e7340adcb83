#pragma once

#include <string>
#include <vector>

#include "api/call.h"
#include "api/doorbell.h"
#include "base/json.h"
#include "support/errors.h"
#include "support/paths.h"

namespace moraine::testing {

inline constexpr const char* kCompletions = "/v1/completions";
inline constexpr const char* kChat = "/v1/chat/completions";
inline constexpr const char* kMessages = "/v1/messages";
inline constexpr const char* kResponses = "/v1/responses";

// The API of a tiny real model.
class TinyApi {
 public:
  static constexpr int kMaxModelLen = 256;

  explicit TinyApi(const std::string& name = "qwen3", ServingOptions options = {})
      : TinyApi(open_checkpoint(fixture("models/" + name)), std::move(options)) {}

  TinyApi(const Checkpoint& checkpoint, ServingOptions options, int max_model_len = kMaxModelLen)
      : TinyApi(checkpoint, std::move(options),
                ModelOptions{.dtype = "float32", .max_model_len = max_model_len}) {}

  TinyApi(const Checkpoint& checkpoint, ServingOptions options, const ModelOptions& model_options)
      : TinyApi(checkpoint, std::move(options),
                EngineOptions{.device = {.threads = 1}, .model = model_options}) {}

  TinyApi(const Checkpoint& checkpoint, ServingOptions options, const EngineOptions& engine_options)
      : model(checkpoint, engine_options, std::move(options)) {}

  Reply send(std::string_view method, std::string_view path, std::string_view body) {
    Doorbell doorbell;
    Call call(model, method, path, body, doorbell.listener());
    while (!call.ready()) doorbell.wait();
    return call.take_reply();
  }

  // The body of a reply that must be a 200.
  Json post(std::string_view path, const Json& request) {
    const Reply reply = send("POST", path, to_text(request));
    if (reply.status != 200) throw Error("{}: {}", reply.status, reply.body);
    return parse_json(reply.body, "the reply");
  }

  Json complete(const Json& request) { return post("/v1/completions", request); }
  Json chat(const Json& request) { return post("/v1/chat/completions", request); }

  std::vector<Json> stream(std::string_view path, const Json& request) {
    return chunks_of(events(path, request));
  }

  std::string events(std::string_view path, Json request) {
    request["stream"] = true;
    Doorbell doorbell;
    Call call(model, "POST", path, to_text(request), doorbell.listener());
    if (!call.streams()) throw Error("{}", call.take_reply().body);
    std::string events;
    while (!call.stream_ended()) {
      while (!call.ready()) doorbell.wait();
      events += call.take_events();
    }
    return events;
  }

  // Throws unless the events are well-formed and end with [DONE].
  static std::vector<Json> chunks_of(std::string_view events) {
    constexpr std::string_view kPrefix = "data: ";
    std::vector<Json> chunks;
    while (events != "data: [DONE]\n\n") {
      const size_t end = events.find("\n\n");
      if (!events.starts_with(kPrefix) || end == std::string_view::npos) {
        throw Error("bad events: {}", events);
      }
      chunks.push_back(parse_json(events.substr(kPrefix.size(), end - kPrefix.size()), "an event"));
      events.remove_prefix(end + 2);
    }
    return chunks;
  }

  ServedModel model;
};

inline Json json(std::string_view text) { return parse_json(text, "the test"); }

// `base` with the fields of `more`.
inline Json with(Json base, std::string_view more) {
  base.update(json(more));
  return base;
}

}  // namespace moraine::testing
