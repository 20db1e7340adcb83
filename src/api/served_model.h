#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "api/media/image_reader.h"
#include "api/responses/store.h"
#include "checkpoint/checkpoint.h"
#include "engine/engine.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"
#include "transfer/options.h"

namespace moraine {

namespace grammar {
class TokenIndex;
}

namespace transfer {
class Consumer;
class Producer;
}  // namespace transfer

// The flags that shape requests and replies, under vLLM's names.
struct ServingOptions {
  std::vector<std::string> names;  // --served-model-name; by default the checkpoint's own
  bool skip_tokenizer_init = false;
  std::filesystem::path chat_template;
  std::optional<Config> default_chat_template_kwargs;
  std::optional<const ToolFormat*> tool_call_parser;  // these two overrule what the template shows
  std::optional<const ReasoningFormat*> reasoning_parser;
  bool use_generation_config = true;        // for sampling defaults; its stop tokens always count
  std::filesystem::path generation_config;  // a file in place of the model's
  std::optional<Config> override_generation_config;
  int max_logprobs = 20;
  bool return_tokens_as_token_ids = false;
  std::optional<uint64_t> seed;  // makes the seeds of unseeded requests repeat from run to run
  std::shared_ptr<responses::ResponseStore> response_store;  // null for one of its own
  MediaOptions media;
  transfer::Options transfer;
};

// The first files of Qwen3-Reranker differ from those of a Qwen3 for chats in nothing but their name. Nothing
// unless that, or one of the served `names`, says so.
std::optional<PoolingConfig> pooling_by_name(const Checkpoint& checkpoint,
                                             const std::vector<std::string>& names);

// A loaded model with all that it takes to answer requests. Any thread may use it.
class ServedModel {
 public:
  ServedModel(const Checkpoint& checkpoint, const EngineOptions& engine_options, ServingOptions options);

  const std::string& name() const { return options_.names.front(); }
  const std::string& source() const { return source_; }  // the folder or id that was given
  const std::filesystem::path& tokenizer_path() const { return tokenizer_path_; }
  const ServingOptions& options() const { return options_; }
  const GenerationDefaults& defaults() const { return defaults_; }
  const EngineLimits& limits() const { return engine_.limits(); }
  const std::optional<PoolingConfig>& pooling() const { return pooling_; }  // if it embeds or scores
  const ImageReader& images() const { return images_; }
  Engine& engine() { return engine_; }
  responses::ResponseStore& responses() {
    return options_.response_store ? *options_.response_store : responses_;
  }

  // Null without that role.
  transfer::Producer* producer() const { return producer_.get(); }
  transfer::Consumer* consumer() const { return consumer_.get(); }

  // Blocks are transferred through the prefix cache, so there --no-enable-prefix-caching only keeps requests
  // apart.
  bool shares_prefixes() const { return shares_prefixes_; }

  // The lora_id that a request's "model" stands for: 0 for any name of the base, and nothing for an unknown
  // one.
  std::optional<int> lora_id_of(std::string_view name) const;

  // Without a tokenizer, the other two throw an Error that says to send token ids.
  bool has_tokenizer() const { return text_.has_value(); }
  const Tokenizer& tokenizer() const { return text().tokenizer; }
  const ChatTemplate& chat_template() const { return text().chat_template; }

  // Those of defaults(), and those that end a turn in the model's format.
  const std::vector<Token>& chat_eos_tokens() const { return chat_eos_tokens_; }

  // Made on first use, so that it costs the start nothing.
  const grammar::TokenIndex& token_index() const;

  uint64_t draw_seed();

 private:
  struct Text {
    Tokenizer tokenizer;
    ChatTemplate chat_template;
  };

  static std::optional<Text> load_text(const std::filesystem::path& folder, const ServingOptions& options);
  const Text& text() const;
  std::vector<Token> turn_end_tokens() const;

  std::string source_;
  std::filesystem::path tokenizer_path_;
  ServingOptions options_;
  GenerationDefaults defaults_;
  std::vector<Token> chat_eos_tokens_;
  std::mutex seeds_mutex_;
  std::mt19937_64 seeds_;
  std::optional<Text> text_;
  mutable std::once_flag token_index_made_;
  mutable std::shared_ptr<const grammar::TokenIndex> token_index_;
  Engine engine_;  // after the text, because its thread decodes with the tokenizer until it stops
  ImageReader images_;
  std::optional<PoolingConfig> pooling_;
  responses::MemoryStore responses_;
  bool shares_prefixes_;
  std::shared_ptr<transfer::Producer> producer_;
  std::shared_ptr<transfer::Consumer> consumer_;
};

}  // namespace moraine
