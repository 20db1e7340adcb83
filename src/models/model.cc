#include "models/model.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "layers/draft_head.h"
#include "models/families.h"
#include "models/pooling_model.h"

namespace moraine {
namespace {

using families::Family;

void check_common_settings(const Family& family, const Config& config) {
  if (const auto activation = config.get<std::string>("hidden_act", "silu");
      activation != "silu" && activation != "swish" && !family.traits.checks_own_activation) {
    config.reject("hidden_act", fmt::format("is \"{}\", but only silu is supported", activation));
  }
  if (const int layers = config.size("num_hidden_layers"); layers > kMaxLayers) {
    config.reject("num_hidden_layers", fmt::format("is {}; the limit is {}", layers, kMaxLayers));
  }
}

VisionEncoder build_encoder(const families::Outputs& target, const Scope& root) {
  GraphBuilder graph;
  const auto [image_embeds, merge_size] = target.encoder({graph, root.weights, root.recipe, root.shard});
  return {std::move(graph).finish({{ports::kImageEmbeds, image_embeds}}), merge_size};
}

Graph build_draft(const Family& family, const families::Outputs& target, const Scope& root) {
  if (!target.draft) {
    throw Error(
        "{} models have no MTP head that moraine runs; choose the method \"ngram\", or leave out "
        "--speculative-config",
        family.name);
  }
  GraphBuilder graph;
  const families::Outputs outputs =
      target.draft({graph, root.weights, root.recipe, {root.shard.layout, root.shard.rank}});
  return std::move(graph).finish({{ports::kLogits, outputs.logits}, {ports::kHiddenStates, *outputs.hidden}});
}

// The experts are counted from the graph's routes; one alone is just an MLP. Of the draft's tensor prefixes,
// one is for their rotation and the others for a layer each.
ModelShape shape_of(const Model& model, const Config& text) {
  ModelShape shape{.num_layers = text.size("num_hidden_layers"),
                   .num_mtp_layers = std::max(static_cast<int>(model.draft_tensor_prefixes.size()) - 1, 0),
                   .hidden_size = text.size("hidden_size")};
  for (const Node& node : model.graph.nodes) {
    const ValueType& type = model.graph.type(node.outputs[0]);
    if (type.kind != ValueType::Kind::routes || type.width < 2) continue;
    shape.num_experts = type.width;
    shape.top_k = type.copies;
  }
  return shape;
}

// Notes the size of each matrix that goes through a recipe.
class ParameterCount {
 public:
  Recipe around(const Recipe& recipe) {
    return [this, &recipe](std::vector<Matrix> parts, MatrixRole role) {
      if (role == MatrixRole::latent_head) return recipe(std::move(parts), role);
      for (const Matrix& part : parts) sizes_[part.name] = int64_t{part.outputs} * part.inputs;
      return recipe(std::move(parts), role);
    };
  }

  int64_t total() const {
    int64_t sum = 0;
    for (const auto& [name, size] : sizes_) sum += size;
    return sum;
  }

 private:
  std::map<std::string, int64_t> sizes_;  // by name, since a tied matrix may run in two forms
};

Model build_generating_model(const Scope& root, const Config& config, const BuildOptions& options,
                             const ParameterCount& parameters) {
  const Family& family = families::family_of(config, options.pooling.has_value());
  const Config text = family.traits.is_multimodal ? config.get("text_config", config) : config;
  check_common_settings(family, text);
  refuse_outer_rope(config, text);
  const families::Outputs outputs = family.build(root, config);

  Model model{.family = std::string(family.name),
              .vocab_size = text.size("vocab_size"),
              .max_positions = outputs.max_positions ? *outputs.max_positions : max_positions(text),
              .draft_tensor_prefixes = outputs.draft_tensor_prefixes.empty()
                                           ? draft_tensor_prefixes(root / "model", text)
                                           : outputs.draft_tensor_prefixes,
              .pooling = options.pooling};
  if (outputs.encoder && options.with_encoder) {
    model.encoder = build_encoder(outputs, root);
  } else if (!outputs.encoder_tensor_prefix.empty()) {
    root.weights.skip(outputs.encoder_tensor_prefix);
  }
  model.num_parameters = parameters.total();

  std::vector<Result> results = {{ports::kLogits, outputs.logits}};
  if (options.with_draft) {
    model.draft = build_draft(family, outputs, root);
    results.push_back({ports::kHiddenStates, *outputs.hidden, /*is_for_every_token=*/true});
  }
  model.graph = std::move(root.graph).finish(std::move(results));
  model.shape = shape_of(model, text);

  // A head changes no answer, so it may go unused. Of several, the first does for every draft.
  for (const std::string& prefix :
       std::span(model.draft_tensor_prefixes).subspan(options.with_draft ? 1 : 0)) {
    root.weights.skip(prefix);
  }
  return model;
}

}  // namespace

Model build_model(const Config& config, Weights& weights, const Recipe& recipe, const BuildOptions& options) {
  ParameterCount parameters;
  const Recipe counting = parameters.around(recipe);
  GraphBuilder graph;
  const Scope root{.graph = graph, .weights = weights, .recipe = counting, .shard = options.shard};

  Model model;
  if (options.pooling && !options.pooling->scores_by_logits()) {
    model = build_pooling_model(root, config, *options.pooling);
    model.num_parameters = parameters.total();
  } else if (is_text_encoder(config)) {
    throw Error("this model is an encoder: it embeds or scores texts, and generates none");
  } else {
    model = build_generating_model(root, config, options, parameters);
  }
  model.for_each_graph([&](Graph& part) { lower(part, options.lowering); });
  model.problems = weights.problems();
  return model;
}

int Model::usual_length() const {
  return pooling && pooling->max_length ? std::min(*pooling->max_length, max_positions) : max_positions;
}

std::set<Retention> Model::retentions() const {
  if (stage) return stage->retentions;
  std::set<Retention> all;
  for (const Graph* part : graphs()) {
    for (const Retention retention : retentions_of(*part)) all.insert(retention);
  }
  return all;
}

bool Model::is_fp32() const {
  const auto has_fp32 = [](const Matrix& matrix) { return matrix.format.element == Element::f32; };
  return stage ? stage->is_fp32 : std::ranges::all_of(graph.matrices, has_fp32);
}

std::vector<const Graph*> Model::graphs() const {
  std::vector<const Graph*> all = {&graph};
  if (draft) all.push_back(&*draft);
  if (encoder) all.push_back(&encoder->graph);
  return all;
}

void Model::for_each_graph(const std::function<void(Graph&)>& pass) {
  pass(graph);
  if (draft) pass(*draft);
  if (encoder) pass(encoder->graph);
}

void Model::require_no_problems(const std::string& name) const {
  constexpr size_t kMaxListed = 50;
  if (problems.empty()) return;
  if (problems.size() == 1) throw Error("cannot load {}: {}", name, problems[0]);
  std::string list;
  for (size_t i = 0; i < std::min(problems.size(), kMaxListed); ++i) list += "\n  " + problems[i];
  if (problems.size() > kMaxListed) list += "\n  ... `moraine inspect` lists them all";
  throw Error("cannot load {}, for {} reasons:{}", name, problems.size(), list);
}

}  // namespace moraine
