#include "cli/flags.h"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "cli/vllm_flags.h"

namespace moraine::cli {
namespace {

std::string one_of(const std::string& value, const std::vector<std::string_view>& choices) {
  if (std::ranges::count(choices, value) > 0) return value;
  throw UsageError("expected one of {}, not \"{}\"", fmt::join(choices, ", "), value);
}

std::string parse_dtype(const std::string& name) {
  if (name == "half" || name == "fp16") return "float16";
  if (name == "float" || name == "fp32") return "float32";
  if (name == "bf16") return "bfloat16";
  return one_of(name, {"auto", "bfloat16", "float16", "float32"});
}

// Makes what is wrong with a JSON value the fault of its flag.
CommandLine::Setter json_reader(std::function<void(const Config&)> read) {
  return [read = std::move(read)](const std::string& text) {
    try {
      read(Config::parse(text, "the value"));
    } catch (const Error& error) {
      throw UsageError("{}", error.what());
    }
  };
}

// Takes the list at the end of `path` for the graph sizes. The other keys tune what does not exist here.
void read_graph_sizes(CommandLine& line, const Config& config, const std::string& name,
                      std::span<const std::string_view> path, std::vector<int>& sizes) {
  for (const std::string& key : config.keys()) {
    const std::string full_name = fmt::format("{}.{}", name, key);
    if (key != path.front() || !config.has(key)) {
      line.ignore(full_name);
    } else if (path.size() > 1) {
      read_graph_sizes(line, config.get<Config>(key), full_name, path.subspan(1), sizes);
    } else {
      std::ranges::copy(config.get<std::vector<int>>(key), std::back_inserter(sizes));
    }
  }
}

void add_graph_flags(CommandLine& line, EngineOptions& options) {
  const auto add_sizes = [&options](std::string list) {
    std::ranges::replace(list, ',', ' ');
    std::istringstream words(list);
    for (std::string word; words >> word;) options.capture_sizes.push_back(parse_integer(word, 1));
  };
  const auto sizes_at = [&line, &options](const char* flag, std::vector<std::string_view> path) {
    return json_reader([&line, &options, flag, path = std::move(path)](const Config& config) {
      read_graph_sizes(line, config, flag, path, options.capture_sizes);
    });
  };

  line.add("--enforce-eager", "Capture no graphs", options.enforce_eager);
  line.values("--cudagraph-capture-sizes", "N,N", "Graph sizes, in tokens", add_sizes);
  line.values("--graph-batch-sizes", "N,N", "Graph sizes, in requests", add_sizes);
  line.value("-cc,--compilation-config", "JSON", "Read for cudagraph_capture_sizes",
             sizes_at("--compilation-config", {"cudagraph_capture_sizes"}));
  line.value("--additional-config", "JSON", "Read for torchair_graph_config.graph_batch_sizes",
             sizes_at("--additional-config", {"torchair_graph_config", "graph_batch_sizes"}));
}

void add_weight_flags(CommandLine& line, EngineOptions& options) {
  line.value("--dtype", "TYPE", "auto, bfloat16, float16 or float32",
             [&options](const std::string& name) { options.dtype = parse_dtype(name); });
  line.add("--quantization", "NAME", "Quantise while loading, such as w8a8-dynamic", options.quantization);
  line.value("--load-format", "NAME", "dummy makes up the weights, for benchmarks",
             [&options](const std::string& name) {
               options.dummy_weights = one_of(name, {"auto", "safetensors", "hf", "dummy"}) == "dummy";
             });
}

void add_capacity_flags(CommandLine& line, EngineOptions& options) {
  line.value("--max-model-len", "N", "Tokens of prompt and output together (what the model and memory allow)",
             [&options](const std::string& text) {
               if (text != "auto" && text != "-1") options.max_model_len = parse_integer(text, 1);
             });
  line.add("--max-num-seqs", "Requests in one step", options.max_num_seqs);
  line.add("--max-num-batched-tokens", "Tokens in one step", options.max_num_batched_tokens);
  line.add("--block-size", "Tokens in a block of the KV cache", options.block_size);
  line.value("--kv-cache-memory-bytes", "BYTES", "Size of the KV cache, such as 4G",
             [&options](const std::string& text) {
               options.kv_cache_memory_bytes = parse_integer(text, 1, std::numeric_limits<int64_t>::max());
             });
  line.add("--num-gpu-blocks-override", "Size of the KV cache, in blocks", options.num_blocks);
  line.value("--kv-cache-dtype", "TYPE", "As --dtype, for the KV cache",
             [&options](const std::string& name) { options.kv_cache_dtype = parse_dtype(name); });
  line.add("--enable-prefix-caching", "", options.enable_prefix_caching);
  line.toggle("--no-enable-prefix-caching", "Compute every prompt afresh",
              [&options] { options.enable_prefix_caching = false; });
}

}  // namespace

ModelFlags::ModelFlags(CommandLine& line, std::string* next_positional) {
  line.section("Model");
  line.positional("MODEL", "A folder or a Hugging Face id", name_);
  line.add("--model", "MODEL", "The same, as a flag", flagged_name_);
  line.add("--revision", "NAME", "Branch, tag or commit of a Hugging Face model", revision_);
  line.check([this, next_positional] {
    if (!flagged_name_.empty()) {
      if (next_positional != nullptr && next_positional->empty()) next_positional->swap(name_);
      if (!name_.empty() && name_ != flagged_name_) {
        throw UsageError("--model: the model is already given as \"{}\"", name_);
      }
      name_ = flagged_name_;
    }
    if (name_.empty()) throw UsageError("a model is needed: put a folder or an id right after the command");
  });
}

EngineFlags::EngineFlags(CommandLine& line) {
  line.section("Engine");
  line.add("--threads", "Compute threads (the physical cores that the process may use)", options.threads);
  line.add("--instruction-set", "NAME", "The CPU kernels to use", options.instruction_set);
  add_weight_flags(line, options);
  line.add("--skip-tokenizer-init", "Load no tokenizer, and take token ids only", skip_tokenizer_init);
  add_capacity_flags(line, options);
  add_graph_flags(line, options);
  line.value("--seed", "N", "Make what is random repeat from run to run", [this](const std::string& text) {
    seed = parse_integer(text, std::numeric_limits<int64_t>::min(), std::numeric_limits<int64_t>::max());
  });
  add_vllm_flags(line);
}

ServingFlags::ServingFlags(CommandLine& line) : model_(line), engine_(line) {
  line.section("Requests");
  line.values("--served-model-name", "NAME", "What requests call the model (MODEL)",
              [this](const std::string& name) { options_.names.push_back(name); });
  line.add("--chat-template", "A Jinja template in place of the model's", options_.chat_template);
  line.value("--default-chat-template-kwargs", "JSON", "Template variables that requests may override",
             json_reader([this](const Config& config) { options_.default_chat_template_kwargs = config; }));
  line.value("--generation-config", "NAME", "vllm ignores the model's sampling defaults (auto)",
             [this](const std::string& name) {
               options_.use_generation_config = one_of(name, {"auto", "vllm"}) == "auto";
             });
  line.add("--max-logprobs", "Most alternatives that a request may ask for", options_.max_logprobs, 0);
  line.add("--return-tokens-as-token-ids", "Name tokens token_id:N in log-probabilities",
           options_.return_tokens_as_token_ids);
}

ServedModel ServingFlags::load() const {
  ServingOptions options = options_;
  options.skip_tokenizer_init = engine_.skip_tokenizer_init;
  options.seed = engine_.seed;
  const CheckpointParts parts{.tokenizer = !options.skip_tokenizer_init,
                              .weights = !engine_.options.dummy_weights};
  return {model_.open(parts), engine_.options, std::move(options)};
}

}  // namespace moraine::cli
