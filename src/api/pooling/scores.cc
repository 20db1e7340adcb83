#include "api/pooling/scores.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

#include "api/params/common.h"
#include "api/params/missing_features.h"
#include "api/pooling/inputs.h"
#include "api/pooling/replies.h"
#include "base/json.h"

namespace moraine::pooling {
namespace {

// The queries of a call, or its documents.
struct Side {
  std::string key;
  std::vector<std::string> texts;
  bool is_list = false;
  std::optional<int> max_tokens;

  Passage operator[](size_t i) const { return {texts[texts.size() == 1 ? 0 : i], max_tokens}; }
  std::string place(size_t i) const {
    return is_list ? fmt::format(R"("{}[{}]")", key, i) : fmt::format(R"("{}")", key);
  }
};

// A string, Cohere's and Jina's {"text": ...}, or vLLM's {"content": [parts]}.
std::string read_scored_text(const Fields& request, const std::string& path, const Json& given) {
  if (given.is_string()) return given.get<std::string>();
  if (!given.contains("text") && !given.contains("content")) {
    request.reject(path, R"(a string, or an object with a "text")", given);
  }
  const Fields holder(given, path);
  require_neutral(holder, "image");
  if (!holder.has("content")) return holder.required_string("text");
  std::string text;
  for (const Fields& part : holder.children("content")) {
    require_neutral(part, "type", R"("text")");
    text += (text.empty() ? "" : "\n") + part.required_string("text");
  }
  return text;
}

Side read_side(const Fields& request, const std::string& key, std::string_view limit_key) {
  const Json* given = request.find(key);
  if (given == nullptr) request.reject(key, "is required");
  Side side{.key = key, .is_list = given->is_array(), .max_tokens = request.integer(limit_key, 0)};
  if (side.max_tokens == 0) side.max_tokens.reset();
  if (!side.is_list) {
    side.texts.push_back(read_scored_text(request, key, *given));
    return side;
  }
  check_num_inputs(request, key, given->size());
  for (const Json& entry : *given) {
    side.texts.push_back(read_scored_text(request, fmt::format("{}[{}]", key, side.texts.size()), entry));
  }
  return side;
}

// The one of `names` that the request has, or else the first.
std::string name_in_use(const Fields& request, std::initializer_list<const char*> names) {
  const char* used = nullptr;
  for (const char* name : names) {
    if (!request.has(name)) continue;
    if (used != nullptr) {
      request.reject(name, fmt::format(R"(is another name for "{}"; send one of them)", used));
    }
    used = name;
  }
  return used == nullptr ? *names.begin() : used;
}

std::vector<Token> label_tokens_of(const ServedModel& model) {
  std::vector<Token> tokens = model.pooling()->label_tokens;
  if (!tokens.empty()) return tokens;
  for (const std::string& text : model.pooling()->label_token_texts) {
    const std::optional<Token> token = model.tokenizer().token_of(text);
    if (!token) throw Error(R"(the model scores by the token "{:.100}", which its tokenizer lacks)", text);
    tokens.push_back(*token);
  }
  return tokens;
}

std::string read_instruction(const ServedModel& model, const Fields& request, const Inputs& inputs) {
  const std::optional<Fields> variables = request.object("chat_template_kwargs");
  const Fields& holder = variables && variables->has("instruction") ? *variables : request;
  std::string instruction = holder.string("instruction").value_or("");
  if (instruction.empty()) return read_named_prompt(model, request);
  if (!inputs.has_template()) {
    holder.reject("instruction", "has no place in this model's input; put it in the query");
  }
  return instruction;
}

float cosine_of(std::span<const float> a, std::span<const float> b) {
  const auto dot = [](std::span<const float> x, std::span<const float> y) {
    return std::inner_product(x.begin(), x.end(), y.begin(), 0.0, std::plus(), std::multiplies<double>());
  };
  const double lengths = std::sqrt(dot(a, a) * dot(b, b));
  return lengths == 0 ? 0 : static_cast<float>(dot(a, b) / lengths);
}

struct Scoring {
  std::vector<Request> inputs;
  std::function<std::vector<float>(PooledOutputs)> scores;  // one for each document
};

Scoring score_by_cosines(const ServedModel& model, const Fields& request, const Side& queries,
                         const Side& documents) {
  Inputs inputs(model, request, {});
  const std::string instruction = read_instruction(model, request, inputs);
  const size_t num_queries = queries.texts.size();
  for (size_t i = 0; i < num_queries; ++i) {
    inputs.add_texts(queries.place(i), instruction, std::array{queries[i]});
  }
  for (size_t i = 0; i < documents.texts.size(); ++i) {
    inputs.add_texts(documents.place(i), default_prompt(model), std::array{documents[i]});
  }
  return {inputs.take(), [num_queries](PooledOutputs outputs) {
            std::vector<float> scores;
            for (const std::span<const float> document : outputs.subspan(num_queries)) {
              scores.push_back(cosine_of(outputs[num_queries == 1 ? 0 : scores.size()], document));
            }
            return scores;
          }};
}

Scoring score_pairs(const ServedModel& model, const Fields& request, const Side& queries,
                    const Side& documents) {
  const PoolingConfig& config = *model.pooling();
  if (config.task == PoolingTask::embed) return score_by_cosines(model, request, queries, documents);
  if (!config.scores_by_logits() && model.limits().pooled_size != 1) {
    throw Error("this model classifies into {} labels, and a score needs a model with one",
                model.limits().pooled_size);
  }
  Inputs inputs(model, request, {.label_tokens = label_tokens_of(model)});
  const std::string instruction = read_instruction(model, request, inputs);
  for (size_t i = 0; i < documents.texts.size(); ++i) {
    inputs.add_texts(documents.place(i) + " with its query", instruction,
                     std::array{queries[i], documents[i]});
  }
  return {inputs.take(), [](PooledOutputs outputs) {
            std::vector<float> scores;
            for (const std::span<const float> output : outputs) scores.push_back(output.front());
            return scores;
          }};
}

}  // namespace

PoolingJob read_score(ServedModel& model, const Fields& request) {
  const Side queries =
      read_side(request, name_in_use(request, {"queries", "text_1", "data_1"}), "max_tokens_per_query");
  const Side documents = read_side(request, name_in_use(request, {"documents", "items", "text_2", "data_2"}),
                                   "max_tokens_per_doc");
  if (queries.texts.size() != 1 && queries.texts.size() != documents.texts.size()) {
    request.reject(queries.key, fmt::format(R"(has {} texts; it needs one, or as many as "{}", which has {})",
                                            queries.texts.size(), documents.key, documents.texts.size()));
  }
  Scoring scoring = score_pairs(model, request, queries, documents);
  const Heading heading(answering_name(model, request), scoring.inputs);
  return {std::move(scoring.inputs), [heading, scores = scoring.scores](PooledOutputs outputs) {
            return scores_body(heading, scores(outputs));
          }};
}

PoolingJob read_rerank(ServedModel& model, const Fields& request) {
  const Side query = read_side(request, "query", "max_tokens_per_query");
  if (query.is_list) request.reject("query", "a string", *request.find("query"));
  Side documents = read_side(request, "documents", "max_tokens_per_doc");
  const int top_n = request.integer("top_n", 0).value_or(0);
  const size_t count = top_n == 0 ? documents.texts.size() : top_n;
  Scoring scoring = score_pairs(model, request, query, documents);
  const Heading heading(answering_name(model, request), scoring.inputs);
  if (!request.boolean("return_documents").value_or(true)) documents.texts.clear();
  return {std::move(scoring.inputs),
          [heading, count, scores = scoring.scores, texts = std::move(documents.texts)](
              PooledOutputs outputs) { return ranking_body(heading, scores(outputs), count, texts); }};
}

}  // namespace moraine::pooling
