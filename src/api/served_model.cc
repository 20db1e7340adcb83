#include "api/served_model.h"

#include <algorithm>
#include <boost/algorithm/string/predicate.hpp>
#include <iterator>

#include "base/error.h"
#include "checkpoint/overrides.h"
#include "text/grammar/token_index.h"
#include "transfer/consumer.h"
#include "transfer/producer.h"

namespace moraine {
namespace {

GenerationDefaults choose_defaults(const Checkpoint& checkpoint, const ServingOptions& options) {
  GenerationDefaults defaults = checkpoint.generation;
  if (!options.generation_config.empty()) {
    defaults = read_generation_defaults(Config::read(options.generation_config));
    std::ranges::copy(checkpoint.generation.eos_tokens, std::back_inserter(defaults.eos_tokens));
  }
  if (!options.use_generation_config) defaults = {.eos_tokens = checkpoint.generation.eos_tokens};
  if (options.override_generation_config) override_sampling(defaults, *options.override_generation_config);
  return defaults;
}

ServingOptions with_names(ServingOptions options, const Checkpoint& checkpoint, const ModelOptions& model) {
  if (options.names.empty()) options.names.push_back(checkpoint.name);
  for (const LoraModule& adapter : model.lora_modules) {
    if (std::ranges::count(options.names, adapter.name) == 0) continue;
    throw Error(R"(--lora-modules: "{}" is a name of the base model; give the adapter another)",
                adapter.name);
  }
  return options;
}

EngineOptions with_kv_transfer(EngineOptions options, const transfer::Options& transfer) {
  if (transfer.is_on()) options.cache.enable_kv_transfer = options.cache.enable_prefix_caching = true;
  return options;
}

}  // namespace

std::optional<PoolingConfig> pooling_by_name(const Checkpoint& checkpoint,
                                             const std::vector<std::string>& names) {
  const auto speaks_of_reranking = [](const std::string& name) { return boost::icontains(name, "rerank"); };
  const bool is_named =
      speaks_of_reranking(checkpoint.name) || std::ranges::any_of(names, speaks_of_reranking);
  if (!is_named || checkpoint.config.find<std::string>("model_type") != "qwen3") return std::nullopt;
  return PoolingConfig{.task = PoolingTask::score, .label_token_texts = {"no", "yes"}};
}

ServedModel::ServedModel(const Checkpoint& checkpoint, const EngineOptions& engine_options,
                         ServingOptions options)
    : source_(checkpoint.name),
      tokenizer_path_(checkpoint.tokenizer_path()),
      options_(with_names(std::move(options), checkpoint, engine_options.model)),
      defaults_(choose_defaults(checkpoint, options_)),
      seeds_(options_.seed.value_or(std::random_device()())),
      text_(load_text(tokenizer_path_, options_)),
      engine_(checkpoint, with_kv_transfer(engine_options, options_.transfer)),
      images_(checkpoint, options_.media, limits().reads_images),
      pooling_(limits().pooling ? limits().pooling : pooling_by_name(checkpoint, options_.names)),
      shares_prefixes_(engine_options.cache.enable_prefix_caching || !options_.transfer.is_on()) {
  if (options_.transfer.produces) {
    producer_ = std::make_shared<transfer::Producer>(engine_, options_.transfer);
  }
  if (options_.transfer.consumes) {
    consumer_ = std::make_shared<transfer::Consumer>(engine_, options_.transfer);
  }
  std::vector<Token>& eos_tokens = defaults_.eos_tokens;
  if (has_tokenizer()) std::ranges::copy(tokenizer().end_tokens(), std::back_inserter(eos_tokens));
  // A config that was cut down to a small vocabulary may still name the tokens of the full one.
  std::erase_if(eos_tokens, [this](Token token) { return token < 0 || token >= limits().vocab_size; });
  chat_eos_tokens_ = eos_tokens;
  if (has_tokenizer()) std::ranges::copy(turn_end_tokens(), std::back_inserter(chat_eos_tokens_));
}

std::optional<int> ServedModel::lora_id_of(std::string_view name) const {
  if (std::ranges::count(options_.names, name) > 0) return 0;
  const std::vector<LoraModule>& adapters = limits().lora_modules;
  const auto adapter = std::ranges::find(adapters, name, &LoraModule::name);
  return adapter == adapters.end() ? std::nullopt : std::optional<int>(adapter - adapters.begin() + 1);
}

std::vector<Token> ServedModel::turn_end_tokens() const {
  const OutputFormat named = {options_.tool_call_parser.value_or(nullptr),
                              options_.reasoning_parser.value_or(nullptr)};
  std::vector<Token> tokens;
  for (const Markers& markers : {chat_template().turn_ends(), named.turn_ends()}) {
    for (const std::string_view marker : markers) {
      const std::optional<Token> token = tokenizer().token_of(marker);
      if (token && *token < limits().vocab_size) tokens.push_back(*token);
    }
  }
  return tokens;
}

const grammar::TokenIndex& ServedModel::token_index() const {
  std::call_once(token_index_made_, [this] {
    std::vector<std::string_view> texts(limits().vocab_size);
    for (Token token = 0; token < limits().vocab_size; ++token) {
      if (!tokenizer().is_special(token)) texts[token] = tokenizer().bytes(token);
    }
    for (const Token token : chat_eos_tokens_) texts[token] = {};
    token_index_ = std::make_shared<grammar::TokenIndex>(std::move(texts));
  });
  return *token_index_;
}

uint64_t ServedModel::draw_seed() {
  const std::scoped_lock lock(seeds_mutex_);
  return seeds_();
}

std::optional<ServedModel::Text> ServedModel::load_text(const std::filesystem::path& folder,
                                                        const ServingOptions& options) {
  if (options.skip_tokenizer_init) return std::nullopt;
  return Text{Tokenizer(folder), ChatTemplate(folder, options.chat_template)};
}

const ServedModel::Text& ServedModel::text() const {
  if (!text_) {
    throw Error(
        "this needs a tokenizer, and the model was started with --skip-tokenizer-init: send token ids to "
        "/v1/completions, without stop strings");
  }
  return *text_;
}

}  // namespace moraine
