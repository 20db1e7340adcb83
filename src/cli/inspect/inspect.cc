#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <set>

#include "base/json.h"
#include "base/vocabulary_file.h"
#include "cli/commands.h"
#include "cli/flags/flags.h"
#include "cli/inspect/machine_fit.h"
#include "cli/output.h"
#include "engine/dtypes.h"
#include "engine/memory/model_sizes.h"
#include "engine/open_model.h"
#include "engine/weights/expert_split.h"
#include "models/pooling_model.h"
#include "platform/model_shape.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace moraine::cli {
namespace {

struct Inspection {
  std::optional<Model> model;  // unless its config is beyond us
  Element cache_element = Element::f32;
  ExpertSplit split;
  Fit fit;
  std::vector<std::string> problems;
  std::vector<std::string> notes;

  template <typename Step>
  void attempt(const Step& step) {
    try {
      step();
    } catch (const Error& error) {
      problems.emplace_back(error.what());
    }
  }
};

Inspection inspect_files(const Checkpoint& checkpoint, const EngineFlags& flags, bool is_bare_config) {
  Inspection found;
  EngineOptions options = flags.options;
  options.weights.cache_dir.clear();
  if (is_bare_config) {
    options.model.dummy_weights = true;
    found.notes.emplace_back("the sizes are from the config alone");
  } else if (!options.model.dummy_weights && !has_weight_files(checkpoint)) {
    options.model.dummy_weights = true;
    found.notes.emplace_back("there are no weight files here, so the sizes are from the config alone");
  }
  if (options.parallel.world_size() > 1) found.notes.emplace_back("the sizes are those of rank 0");
  found.attempt([&] {
    found.model = open_model(checkpoint, options);
    found.problems = found.model->problems;
    found.cache_element = cache_element(*found.model, options);
    found.split = expert_split(*found.model);
    found.fit = judge_fit(checkpoint, *found.model, options);
  });
  if (flags.skip_tokenizer_init || is_bare_config) return found;
  if (checkpoint.gguf || vocabulary_file_in(checkpoint.tokenizer_path())) {
    found.attempt([&] { Tokenizer{checkpoint.tokenizer_path()}; });
    if (!found.model || found.model->generates()) {
      found.attempt([&] { ChatTemplate{checkpoint.tokenizer_path()}; });
    }
  } else {
    found.notes.emplace_back(
        "there is no tokenizer.json here, so the model takes token ids only (--skip-tokenizer-init)");
  }
  return found;
}

constexpr std::array kSizeKeys = {
    "num_hidden_layers", "hidden_size",      "num_attention_heads", "num_key_value_heads", "num_experts",
    "num_local_experts", "n_routed_experts", "num_experts_per_tok", "top_k_experts",       "vocab_size"};

int64_t state_bytes(const Graph& graph) { return block_bytes(graph, kRecurrent, 1, Element::f32); }

// What sliding windows hold for a request, however long it is.
int64_t window_bytes(const Model& model, Element element) {
  const int block_size = CacheOptions().block_size;
  int64_t bytes = 0;
  for (const Retention group : retentions_of(model.graph)) {
    if (group.kind != Retention::Kind::sliding) continue;
    bytes += std::min(group.blocks_in_window(block_size), ceil_div(model.max_positions, block_size)) *
             block_bytes(model.graph, group, block_size, element);
  }
  return bytes;
}

int64_t full_request_bytes(const Model& model, Element element) {
  const bool grows =
      std::ranges::any_of(model.graph.caches, [](const CacheSpec& cache) { return !cache.window; });
  return window_bytes(model, element) +
         (grows ? cache_bytes_per_token(model.graph, element) * model.usual_length() : 0);
}

std::vector<Matrix> matrices_of(const Model& model) {
  std::vector<Matrix> matrices = model.graph.matrices;
  if (model.encoder) std::ranges::copy(model.encoder->graph.matrices, std::back_inserter(matrices));
  return matrices;
}

Json to_json(const Checkpoint& checkpoint, const Inspection& found) {
  Json report = {{"model", checkpoint.name}, {"family", found.model ? Json(found.model->family) : Json()}};
  if (found.model) {
    const Graph& graph = found.model->graph;
    const Config sizes = text_config(checkpoint.config);
    for (const char* key : kSizeKeys) {
      if (sizes.has(key)) report[key] = sizes.json()[key];
    }
    report["max_model_len"] = found.model->usual_length();
    if (const auto& pooling = found.model->pooling) {
      report["task"] = pooling->task == PoolingTask::embed ? "embed" : "score";
      report["pooled_size"] = pooled_size(*found.model);
      report["pooling"] = describe_pooling(*found.model);
    }
    report["parameters"] = found.model->num_parameters;
    report["weight_bytes"] = weight_bytes(*found.model);
    report["host_expert_layers"] = found.split.layers;
    report["host_expert_bytes"] = found.split.host_bytes;
    report["kv_bytes_per_token"] = cache_bytes_per_token(graph, found.cache_element);
    if (!graph.states.empty()) report["state_bytes"] = state_bytes(graph);
    report["window_bytes"] = window_bytes(*found.model, found.cache_element);
    report["kv_bytes_per_request"] = full_request_bytes(*found.model, found.cache_element);
    for (const Matrix& matrix : matrices_of(*found.model)) {
      report["layers"].push_back({{"name", matrix.name},
                                  {"scheme", matrix.scheme},
                                  {"outputs", matrix.outputs},
                                  {"inputs", matrix.inputs}});
    }
  }
  report["fits"] = found.fit.fits ? Json(*found.fit.fits) : Json();
  report["fit_reason"] = found.fit.reason;
  report["ways_to_fit"] = found.fit.ways_out;
  report["notes"] = found.notes;
  report["problems"] = found.problems;
  return report;
}

// Matrices that differ only in the numbers in their names, and so share a line.
struct MatrixGroup {
  std::vector<std::string> words;  // the name between its numbers
  std::string description;
  std::vector<std::set<int>> numbers;
  int64_t bytes = 0;
};

// "0-3,7"
std::string describe_numbers(const std::set<int>& numbers) {
  std::vector<std::string> runs;
  for (const int first : numbers) {
    if (numbers.contains(first - 1)) continue;
    int last = first;
    while (numbers.contains(last + 1)) ++last;
    runs.push_back(first == last ? std::to_string(first) : fmt::format("{}-{}", first, last));
  }
  return numbers.size() == 1 ? runs[0] : fmt::format("[{}]", fmt::join(runs, ","));
}

std::vector<MatrixGroup> group_matrices(const Model& model) {
  std::vector<MatrixGroup> groups;
  for (const Matrix& matrix : matrices_of(model)) {
    std::vector<std::string> words(1);
    std::vector<int> numbers;
    for (size_t at = 0, length = 1; at < matrix.name.size(); at += std::exchange(length, 1)) {
      if (words.back().ends_with('.') && std::isdigit(matrix.name[at]) != 0) {
        numbers.push_back(std::stoi(matrix.name.substr(at), &length));
        words.emplace_back();
      } else {
        words.back() += matrix.name[at];
      }
    }
    const std::string description =
        fmt::format("{:<14}{:>7} x {:<6}", matrix.scheme, matrix.outputs, matrix.inputs);
    auto group = std::ranges::find_if(
        groups, [&](const auto& g) { return g.words == words && g.description == description; });
    if (group == groups.end()) {
      group = groups.insert(group, {words, description, std::vector<std::set<int>>(numbers.size())});
    }
    for (size_t i = 0; i < numbers.size(); ++i) group->numbers[i].insert(numbers[i]);
    group->bytes += matrix_bytes(matrix);
  }
  return groups;
}

std::string describe_model(const Checkpoint& checkpoint, const Inspection& found) {
  const Model& model = *found.model;
  const Element cache_element = found.cache_element;
  const auto line = [](std::string_view label, const auto& value) {
    return fmt::format("{:<22}{}\n", label, value);
  };
  std::string text = line("family", model.family);
  const Config sizes = text_config(checkpoint.config);
  for (const char* key : kSizeKeys) {
    if (sizes.has(key)) text += line(key, to_text(sizes.json()[key]));
  }
  const int64_t token_bytes = cache_bytes_per_token(model.graph, cache_element);
  text += line("max_model_len", model.usual_length());
  if (model.pooling) text += line("task", describe_pooling(model));
  text += line("parameters", fmt::group_digits(model.num_parameters));
  text += line("weights in memory", format_bytes(weight_bytes(model)));
  if (found.split) text += line("beside those", found.split.describe());
  if (!model.graph.states.empty()) {
    text += line("recurrent state", format_bytes(state_bytes(model.graph)) + " a request");
  }
  if (const int64_t bytes = window_bytes(model, cache_element); bytes > 0) {
    text += line("sliding windows", format_bytes(bytes) + " a request");
  }
  text +=
      line("cache", model.has_cache() ? fmt::format("{} a token, {} for one request of full length",
                                                    format_bytes(token_bytes),
                                                    format_bytes(full_request_bytes(model, cache_element)))
                                      : "none");
  const auto& [fits, reason, ways_out] = found.fit;
  text += line("fits this machine", fmt::format("{}: {}", fits ? (*fits ? "yes" : "no") : "unknown", reason));
  for (const std::string& way : ways_out) text += line("", "- " + way);
  text += "\n";
  for (const MatrixGroup& group : group_matrices(model)) {
    std::string name = group.words[0];
    for (size_t i = 0; i < group.numbers.size(); ++i) {
      name += describe_numbers(group.numbers[i]) + group.words[i + 1];
    }
    text += fmt::format("{}{:>10}  {}\n", group.description, format_bytes(group.bytes), name);
  }
  return text;
}

}  // namespace

void inspect(CommandLine& line) {
  bool as_json = false;
  line.add("--json", "Print JSON", as_json);
  ModelFlags model(line);
  EngineFlags flags(line);
  line.without_effect(
      {"Engine", "Batch and cache", "Ranks", "Graphs", "Images"},
      {"--device", "--skip-tokenizer-init", "--kv-cache-dtype", "--tensor-parallel-size",
       "--data-parallel-size", "--enable-expert-parallel", "--no-enable-expert-parallel",
       "--language-model-only", "--weight-memory-bytes", "--max-model-len", "--kv-cache-memory-bytes"});
  line.parse();

  const Checkpoint checkpoint = model.open_without_weights(!flags.skip_tokenizer_init);
  const Inspection found = inspect_files(checkpoint, flags, model.is_bare_config());
  if (as_json) {
    print(to_text(to_json(checkpoint, found), 2) + "\n");
  } else {
    if (found.model) print(describe_model(checkpoint, found));
    for (const std::string& note : found.notes) print(fmt::format("note: {}\n", note));
    for (const std::string& problem : found.problems) print(fmt::format("problem: {}\n", problem));
  }
  if (found.problems.size() == 1) throw Error("{} cannot run: {}", checkpoint.name, found.problems[0]);
  if (!found.problems.empty()) {
    throw Error("{} cannot run, for the {} reasons listed; the first: {}", checkpoint.name,
                found.problems.size(), found.problems[0]);
  }
}

}  // namespace moraine::cli
