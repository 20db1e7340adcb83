#include "cli/parsing/llama_cpp_flags.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <string>

namespace moraine::cli {
namespace {

struct LlamaCppFlag {
  std::string_view names;  // with spaces between them
  std::string_view advice;
};

constexpr auto kLlamaCppFlags = std::to_array<LlamaCppFlag>({
    {"-m", "give the file right after the command, or with --model"},
    {"-hf -hfr --hf-repo", "give OWNER/NAME:TYPE right after the command, or with --model"},
    {"-hff --hf-file", "put the file's name after the model, as OWNER/NAME:FILE"},
    {"-hft", "put the token in HF_TOKEN"},
    {"-mu --model-url -mmu --mmproj-url -dr --docker-repo", "download the file, and give its path"},
    {"--offline", "set HF_HUB_OFFLINE=1"},
    {"-a --alias", "use --served-model-name"},
    {"-c --ctx-size", "use --max-model-len, which is for each request"},
    {"-np --parallel", "use --max-num-seqs, or leave it out: requests share one cache"},
    {"-b --batch-size -ub --ubatch-size", "use --max-num-batched-tokens"},
    {"-t -tb --threads-batch", "use --threads"},
    {"-s", "use --seed"},
    {"-ctk --cache-type-k -ctv --cache-type-v", "use --kv-cache-dtype, whose int8 is like q8_0"},
    {"-cram --cache-ram", "use --kv-cache-memory-bytes"},
    {"--no-cache-prompt", "use --no-enable-prefix-caching"},
    {"-ngl --gpu-layers --n-gpu-layers -dev",
     "leave it out for the CPU, or use --device cuda, which leaves experts that do not fit to the CPU"},
    {"-sm --split-mode -ts --tensor-split --rpc", "use --tensor-parallel-size, which splits evenly"},
    {"-mg --main-gpu", "set CUDA_VISIBLE_DEVICES"},
    {"-ot --override-tensor -ncffn --n-cpu-ffn -nkvo --no-kv-offload",
     "leave it out, or use --cpu-moe or --n-cpu-moe: only routed experts run on the CPU beside a GPU"},
    {"--mlock --mmap --no-mmap -lm --load-mode -dio --direct-io",
     "leave it out: weights are in memory if they fit, and --weight-memory-bytes leaves the rest in files"},
    {"--repack -nr --no-repack -rtr --run-time-repack",
     "leave it out: weights are always packed, and --weight-cache-dir keeps them so"},
    {"--numa", "leave it out, or use --tensor-parallel-size for a rank on each NUMA node"},
    {"-C --cpu-mask -Cr --cpu-range --cpu-strict", "start moraine under taskset"},
    {"-fa --flash-attn --jinja -cb --cont-batching --cache-prompt --cache-reuse -kvu --kv-unified --metrics "
     "--no-context-shift --ui --webui -fmoe -mla",
     "leave it out: none is needed, as that is always so"},
    {"--threads-http --poll --prio --warmup --no-warmup --swa-full -ctxcp --ctx-checkpoints -fit --fit -fitt "
     "--fit-target -fitc --fit-ctx --slots --no-slots -sps --slot-prompt-similarity --defrag-thold -dt -amb "
     "--no-ui --no-webui -v --verbose -lv --verbosity --log-verbosity --log-colors --log-prefix "
     "--log-timestamps",
     "leave it out: none is needed"},
    {"--log-file --log-disable", "redirect the standard error"},
    {"--context-shift --keep", "leave it out: no token is dropped, and a request ends at --max-model-len"},
    {"--temp", "send temperature in each request, or use --temperature with `moraine chat`"},
    {"--top-k", "send top_k in each request"},
    {"--top-p", "send top_p in each request"},
    {"--min-p", "send min_p in each request"},
    {"--repeat-penalty --repeat-last-n", "send repetition_penalty in each request"},
    {"--presence-penalty", "send presence_penalty in each request"},
    {"--frequency-penalty", "send frequency_penalty in each request"},
    {"-n --predict --n-predict", "send max_tokens in each request, or use --max-tokens with `moraine chat`"},
    {"--ignore-eos", "send ignore_eos in each request"},
    {"-l --logit-bias", "send logit_bias in each request"},
    {"-r --reverse-prompt", "send stop in each request"},
    {"-sp --special", "send skip_special_tokens as false in each request"},
    {"--grammar --grammar-file -j --json-schema -jf --json-schema-file",
     "send response_format or structured_outputs in each request"},
    {"--samplers --sampling-seq --typical --top-nsigma --mirostat --xtc-probability --xtc-threshold "
     "--dry-multiplier --dry-base --dry-allowed-length --dynatemp-range",
     "leave it out: requests have temperature, top_k, top_p, min_p and penalties, and no other sampler"},
    {"-p --prompt", "use --quick with `moraine chat`"},
    {"-sys", "use --system-prompt with `moraine chat`"},
    {"--chat-template-file", "use --chat-template"},
    {"--chat-template-kwargs -rea --reasoning --reasoning-effort", "use --default-chat-template-kwargs"},
    {"--reasoning-format", "leave it out, as the template shows it, or use --reasoning-parser"},
    {"--reasoning-budget", "send thinking_token_budget in each request"},
    {"-mm", "use --mmproj"},
    {"--no-mmproj --no-mmproj-auto", "use --language-model-only"},
    {"--image-min-tokens --image-max-tokens", "use --mm-processor-kwargs"},
    {"--media-path", "use --allowed-local-media-path"},
    {"-md --model-draft -hfd --spec-type --draft --draft-max --draft-min --spec-draft-n-max "
     "--spec-draft-model -ngld",
     "use --speculative-config, with the method ngram or mtp"},
    {"--rope-scale --rope-freq-scale --yarn-orig-ctx", "use --rope-scaling, which takes JSON"},
    {"--rope-freq-base", "use --rope-theta"},
    {"--override-kv", "use --hf-overrides, with the keys of config.json"},
    {"--api-key-file", "put the key in VLLM_API_KEY"},
    {"--ssl-key-file", "use --ssl-keyfile"},
    {"--ssl-cert-file", "use --ssl-certfile"},
    {"--cors-origins", "use --allowed-origins"},
    {"-to --timeout", "use --client-timeout"},
    {"--models-dir --models-preset",
     "name several models, as in `moraine serve A B`, or list them in a --config file"},
    {"--models-max", "use --max-loaded-models"},
    {"--embedding --embeddings --rerank --reranking",
     "none is needed: the checkpoint says what a model is for"},
    {"--pooling", "use --pooler-config"},
    {"--lora --lora-scaled", "use --lora-modules, with an adapter as peft saves it"},
    {"--control-vector --slot-save-path --api-prefix", "leave it out: moraine has nothing like it"},
});

}  // namespace

std::optional<std::string_view> llama_cpp_advice(std::string_view name) {
  std::string word = fmt::format(" {} ", name);
  std::ranges::replace(word, '_', '-');
  for (const auto& [names, advice] : kLlamaCppFlags) {
    if (fmt::format(" {} ", names).find(word) != std::string::npos) return advice;
  }
  return std::nullopt;
}

}  // namespace moraine::cli
