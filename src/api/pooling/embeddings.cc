#include "api/pooling/embeddings.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "api/media/parts.h"
#include "api/params/common.h"
#include "api/pooling/inputs.h"
#include "api/pooling/replies.h"
#include "api/prompts.h"
#include "base/json.h"

namespace moraine::pooling {
namespace {

// Any number, unless the checkpoint lists those that it was trained for. vLLM refuses a model that does not
// call itself is_matryoshka, but Qwen3-Embedding is one and does not.
std::optional<int> read_dimensions(const ServedModel& model, const Fields& request) {
  const int size = model.limits().pooled_size;
  const std::optional<int> dimensions = request.integer("dimensions", 1, size);
  const std::vector<int>& trained = model.pooling()->matryoshka_dimensions;
  if (dimensions && dimensions != size && !trained.empty() && std::ranges::count(trained, *dimensions) == 0) {
    request.reject("dimensions", fmt::format("one of {}", fmt::join(trained, ", ")), *dimensions);
  }
  return dimensions;
}

bool is_conversation(const Json& input) {
  return input.is_array() && !input.empty() && input.front().is_object();
}

// Any field beside the chats may reach the template, as "tools" and "documents" do.
size_t bytes_beside(const Fields& request, std::string_view chats_key) {
  size_t num_bytes = 0;
  for (const auto& [key, value] : request.json().items()) {
    if (key != chats_key) num_bytes += key.size() + to_text(value).size();
  }
  return num_bytes;
}

std::vector<Token> tokenize_conversation(const ServedModel& model, const Fields& request,
                                         const Json& messages, const std::string& path) {
  if (has_image_parts(messages)) request.reject(path, "has an image, and only text is embedded");
  const Json generates = request.boolean("add_generation_prompt").value_or(false);
  const Fields chat = request.with(
      {{"messages", {&messages, path}}, {"add_generation_prompt", {&generates, "add_generation_prompt"}}});
  return tokenize_chat(model, model.images(), chat);
}

}  // namespace

PoolingJob read_embeddings(ServedModel& model, const Fields& request) {
  if (request.has("input") == request.has("messages")) {
    request.reject("input", R"(or "messages" is required, and only one of them)");
  }
  const std::string key = request.has("input") ? "input" : "messages";
  const VectorForm form(request);
  const std::string prompt = read_named_prompt(model, request);
  Inputs inputs(model, request, {.dimensions = read_dimensions(model, request)});
  const auto add = [&](const Json& input, const std::string& path) {
    const std::string place = fmt::format(R"("{}")", path);
    if (is_conversation(input) || key == "messages") {
      inputs.add_tokens(place, tokenize_conversation(model, request, input, path));
    } else if (input.is_string()) {
      inputs.add_texts(place, prompt, std::array{Passage{input.get_ref<const std::string&>()}});
    } else if (input.is_array()) {
      inputs.add_tokens(place, request.tokens_in(input, path, model.limits().vocab_size));
    } else {
      request.reject(path, "a string, a list of token ids, or a list of either", input);
    }
  };

  const Json& given = *request.find(key);
  if (!given.is_array() || is_conversation(given) || (!given.empty() && given.front().is_number())) {
    add(given, key);
  } else {
    check_num_inputs(request, key, given.size());
    inputs.count_bytes(std::ranges::count_if(given, is_conversation) * bytes_beside(request, key));
    for (size_t i = 0; i < given.size(); ++i) add(given[i], fmt::format("{}[{}]", key, i));
  }

  PoolingJob job{.inputs = inputs.take()};
  job.body = [form, heading = Heading(answering_name(model, request), job.inputs)](PooledOutputs outputs) {
    return embeddings_body(heading, form, outputs);
  };
  return job;
}

}  // namespace moraine::pooling
