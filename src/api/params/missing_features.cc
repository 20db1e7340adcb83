#include "api/params/missing_features.h"

#include <array>
#include <span>

#include "api/params/synonyms.h"
#include "base/json.h"

namespace moraine {
namespace {

struct MissingFeature {
  std::string_view field;  // or object.field
  std::string_view neutral = "null";
  std::string_view also_neutral = "null";
};

constexpr std::string_view kEmpty = R"("")";

constexpr auto kMissingEverywhere = std::to_array<MissingFeature>({
    // OpenAI
    {"audio"},
    {"background", "false"},
    {"context_management", "[]", "{}"},
    {"conversation"},
    {"function_call", R"("none")"},
    {"functions", "[]"},
    {"input", kEmpty, "[]"},
    {"instructions", kEmpty},
    {"modalities", R"(["text"])"},
    {"moderation"},
    {"previous_response_id"},
    {"reasoning.context", R"("auto")"},
    {"reasoning.experimental", "{}"},
    {"reasoning.mode", R"("standard")"},
    {"suffix", kEmpty},
    {"web_search_options"},
    // Anthropic
    {"compaction"},
    {"container"},
    {"mcp_servers", "[]"},
    {"output_config.task_budget"},
    {"resumption", R"({"type": "disabled"})"},
    {"system", kEmpty, "[]"},
    {"thread"},
    // vLLM
    {"chat_template"},
    {"ec_transfer_params"},
    {"guided_decoding"},
    {"length_penalty", "1"},
    {"logits_processors", "[]"},
    {"logprob_token_ids"},
    {"lora_request"},
    {"media_io_kwargs", "{}"},
    {"previous_input_messages", "[]"},
    {"prompt_embeds"},
    {"repetition_detection"},
    {"return_prompt_text", "false"},
    {"structural_tag"},
    {"use_beam_search", "false"},
    {"vllm_xargs", "{}"},
    {"watermarking", "false"},
    // SGLang
    {"beam_width", "1"},
    {"custom_logit_processor", kEmpty},
    {"custom_params", "{}"},
    {"doc_split_options", "{}"},
    {"image_data", "[]"},
    {"images_config", "{}"},
    {"input_embeds"},
    {"input_ids"},
    {"lora_path", kEmpty},
    {"max_dynamic_patch"},
    {"min_dynamic_patch"},
    {"return_hidden_states", "false"},
    {"return_logprob", "false"},
    {"return_routed_experts", "false"},
    {"return_sampling_mask", "false"},
    {"separate_reasoning", "true"},
    {"session_params", "{}"},
    {"stop_regex", "[]", kEmpty},
    {"stream_options.include_internal_content", "false"},
    {"task"},
    {"watermark", "false"},
    // llama.cpp. A sampler's other fields, such as "mirostat_tau", do nothing while it is off.
    {"dry_multiplier", "0"},
    {"dynatemp_range", "0"},
    {"generation_prompt", kEmpty},
    {"grammar_lazy", "false"},
    {"input_extra", "[]"},
    {"input_prefix", kEmpty},
    {"input_suffix", kEmpty},
    {"lora", "[]"},
    {"min_keep", "0", "1"},
    {"mirostat", "0"},
    {"n_indent", "0"},
    {"n_probs", "0"},
    {"post_sampling_probs", "false"},
    {"preserved_tokens", "[]"},
    {"reasoning_budget_end_tag", kEmpty},
    {"reasoning_budget_end_tags", "[]"},
    {"reasoning_budget_message", kEmpty},
    {"reasoning_budget_start_tag", kEmpty},
    {"reasoning_format", R"("auto")", R"("deepseek")"},
    {"response_fields", "[]"},
    {"samplers"},
    {"system_prompt", kEmpty},
    {"t_max_predict_ms", "-1", "0"},
    {"tfs_z", "1"},
    {"top_n_sigma", "-1", "0"},
    {"typ_p", "1"},
    {"typical_p", "1"},
    {"xtc_probability", "0"},
    // Ollama
    {"context", "[]"},
    {"images", "[]"},
    {"template", kEmpty},
    // transformers
    {"no_repeat_ngram_size", "0"},
    {"num_beams", "1"},
});

constexpr auto kMissingInChats = std::to_array<MissingFeature>({
    {"echo", "false"},
    {"raw", "false"},
});

// These need a chat template.
constexpr auto kMissingInCompletions = std::to_array<MissingFeature>({
    {"add_generation_prompt", "false"},
    {"chat_template_kwargs", "{}"},
    {"continue_final_message", "false"},
    {"documents", "[]"},
    {"enable_thinking"},
    {"include_reasoning", "true"},
    {"output_config.effort"},
    {"reasoning", "{}"},
    {"reasoning_budget", "-1"},
    {"reasoning_budget_tokens", "-1"},
    {"reasoning_effort"},
    {"text.verbosity", R"("medium")"},
    {"think"},
    {"thinking"},
    {"thinking_budget", "-1"},
    {"thinking_budget_tokens", "-1"},
    {"tools", "[]"},
    {"top_logprobs", "0"},
    {"verbosity", R"("medium")"},
});

constexpr auto kMissingInPooling = std::to_array<MissingFeature>({
    // vLLM, which once had the first three for "use_activation"
    {"activation"},
    {"normalize"},
    {"softmax"},
    {"chat_template"},
    {"padding", R"("do_not_pad")"},
    {"stream", "false"},
    // Cohere, Jina and Hugging Face's Text Embeddings Inference
    {"late_chunking", "false"},
    {"rank_fields", R"(["text"])"},
    {"raw_scores", "false"},
    {"truncate", "false", R"("NONE")"},
});

void refuse_feature(const Fields& holder, MissingFeature feature) {
  const size_t dot = feature.field.find('.');
  if (dot == std::string_view::npos) {
    if (holder.differs(feature.field, feature.also_neutral)) {
      require_neutral(holder, feature.field, feature.neutral);
    }
    return;
  }
  const std::string_view key = feature.field.substr(0, dot);
  feature.field.remove_prefix(dot + 1);
  if (holder.has(key) && holder.find(key)->is_object()) refuse_feature(*holder.object(key), feature);
}

void refuse_features(const Fields& request, std::span<const MissingFeature> of_route) {
  for (const Fields& holder : holders_of_settings(request)) {
    for (const MissingFeature& feature : kMissingEverywhere) refuse_feature(holder, feature);
    for (const MissingFeature& feature : of_route) refuse_feature(holder, feature);
    const Json* target = holder.find("adaptive_target");  // any value below 0 turns it off
    if (target != nullptr && *target >= 0) require_neutral(holder, "adaptive_target", "-1");
  }
}

}  // namespace

void refuse_what_completions_lack(const Fields& request) { refuse_features(request, kMissingInCompletions); }

void refuse_what_chats_lack(const Fields& request) { refuse_features(request, kMissingInChats); }

void refuse_what_pooling_lacks(const Fields& request) {
  for (const MissingFeature& feature : kMissingInPooling) refuse_feature(request, feature);
}

void refuse_partial_penalties(const Fields& request, const SamplingParams& sampling, int max_model_len) {
  if (sampling.repetition_penalty == 1 && sampling.frequency_penalty == 0 && sampling.presence_penalty == 0) {
    return;
  }
  for (const Fields& holder : holders_of_settings(request)) {
    if (holder.integer("repeat_last_n", -1).value_or(-1) < max_model_len) {
      require_neutral(holder, "repeat_last_n", "-1");
    }
    for (const char* field : {"penalize_nl", "penalize_newline"}) require_neutral(holder, field, "true");
  }
}

void require_neutral(const Fields& holder, std::string_view field, std::string_view neutral) {
  if (!holder.differs(field, neutral)) return;
  holder.reject(field, fmt::format("is not supported here; leave it out, or send {}", neutral));
}

}  // namespace moraine
