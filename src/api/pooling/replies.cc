#include "api/pooling/replies.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <ctime>
#include <functional>
#include <iterator>
#include <numeric>
#include <utility>

#include "api/ids.h"
#include "base/base64.h"
#include "base/floats.h"
#include "base/json.h"

namespace moraine::pooling {
namespace {

// The first of `choices` unless the field names another.
std::string read_one_of(const Fields& request, std::string_view key,
                        std::initializer_list<std::string_view> choices) {
  std::string given = request.string(key).value_or(std::string(*choices.begin()));
  if (std::ranges::count(choices, given) == 0) {
    request.reject(key, fmt::format(R"(one of "{}")", fmt::join(choices, R"(", ")")), given);
  }
  return given;
}

template <typename Element>
std::string bytes_as(std::span<const float> vector, bool is_big_endian) {
  std::string bytes;
  for (const float value : vector) {
    auto element = std::bit_cast<std::array<char, sizeof(Element)>>(Element(value));
    if (is_big_endian) std::ranges::reverse(element);
    bytes.append(element.data(), element.size());
  }
  return bytes;
}

// Numbers have the digits of a double, so that a client reads the very values that base64 would give it.
void append_vector(const VectorForm& form, std::span<const float> vector, std::string& text) {
  if (!form.is_base64) {
    const std::vector<double> wide(vector.begin(), vector.end());
    text += to_text(wide);
    return;
  }
  const auto narrow = form.dtype == "float16" ? bytes_as<Float16> : bytes_as<BFloat16>;
  const auto write = form.dtype == "float32" ? bytes_as<float> : narrow;
  fmt::format_to(std::back_inserter(text), R"("{}")", to_base64(write(vector, form.is_big_endian)));
}

// All but its "data".
Json list_of(const Heading& heading, std::string_view id_prefix) {
  return {{"id", random_id(id_prefix)},
          {"object", "list"},
          {"created", std::time(nullptr)},
          {"model", heading.model},
          {"usage",
           {{"prompt_tokens", heading.num_tokens},
            {"total_tokens", heading.num_tokens},
            {"completion_tokens", 0}}}};
}

}  // namespace

Heading::Heading(std::string model, std::span<const Request> inputs) : model(std::move(model)) {
  for (const Request& input : inputs) num_tokens += input.prompt.size();
}

VectorForm::VectorForm(const Fields& request)
    : is_base64(read_one_of(request, "encoding_format", {"float", "base64"}) == "base64"),
      dtype(read_one_of(request, "embed_dtype", {"float32", "float16", "bfloat16"})),
      is_big_endian(read_one_of(request, "endianness", {"native", "little", "big"}) == "big") {}

// Written a vector at a time, as the whole would take several times the memory as Json.
std::string embeddings_body(const Heading& heading, const VectorForm& form,
                            std::span<const std::span<const float>> vectors) {
  std::string body = to_text(list_of(heading, "embd-"));
  body.back() = ',';
  body += R"("data":[)";
  for (size_t i = 0; i < vectors.size(); ++i) {
    body += fmt::format(R"({}{{"index":{},"object":"embedding","embedding":)", i == 0 ? "" : ",", i);
    append_vector(form, vectors[i], body);
    body += '}';
  }
  body += "]}";
  return body;
}

std::string scores_body(const Heading& heading, std::span<const float> scores) {
  Json body = list_of(heading, "score-");
  Json& data = body["data"];
  for (const float score : scores) {
    data.push_back({{"index", data.size()}, {"object", "score"}, {"score", score}});
  }
  return to_text(body);
}

std::string ranking_body(const Heading& heading, std::span<const float> scores, size_t top_n,
                         std::span<const std::string> documents) {
  std::vector<size_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t index) { return scores[index]; });
  order.resize(std::min(top_n, order.size()));
  Json results = Json::array();
  for (const size_t index : order) {
    results.push_back({{"index", index}, {"relevance_score", scores[index]}});
    if (!documents.empty()) {
      results.back()["document"] = {{"text", documents[index]}, {"multi_modal", nullptr}};
    }
  }
  return to_text({{"id", random_id("score-")},
                  {"model", heading.model},
                  {"usage", {{"prompt_tokens", heading.num_tokens}, {"total_tokens", heading.num_tokens}}},
                  {"results", std::move(results)}});
}

}  // namespace moraine::pooling
