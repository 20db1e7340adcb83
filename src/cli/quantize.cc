#include <atomic>
#include <csignal>

#include "base/log.h"
#include "cli/commands.h"
#include "cli/flags/flags.h"
#include "quantize/calibration.h"
#include "quantize/modelslim_checkpoint.h"

namespace moraine::cli {
namespace {

constexpr std::string_view kSchemeNames = "w8a8, w8a8-dynamic, w4a8-dynamic or w4a8-experts";

Scheme parse_scheme(const std::string& name) {
  if (name == "w8a8") return Scheme::w8a8;
  if (name == "w8a8-dynamic") return Scheme::w8a8_dynamic;
  if (name == "w4a8-dynamic") return Scheme::w4a8_dynamic;
  if (name == "w4a8-experts") return Scheme::w4a8_experts;
  throw UsageError("expected {}, not \"{}\"", kSchemeNames, name);
}

void require_stored_dtype(const Config& config, const std::string& dtype) {
  if (dtype == "auto" || dtype == stated_dtype(config)) return;
  throw Error(
      "what is not quantised keeps the type that it has; leave --dtype out, and give it when you run the "
      "result");
}

// From now on a signal only makes the returned check throw, so that the work can clear up after itself.
std::function<void()> defer_signals() {
  static std::atomic<bool> is_interrupted = false;
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT}) {
    const auto before = std::signal(signal, [](int /*signal*/) { is_interrupted = true; });
    if (signal == SIGHUP && before == SIG_IGN) std::signal(signal, SIG_IGN);  // under nohup
  }
  return [] {
    if (is_interrupted) throw Error("interrupted; nothing was written");
  };
}

}  // namespace

void quantize(CommandLine& line) {
  std::string destination;
  std::optional<Scheme> scheme;
  std::optional<std::filesystem::path> calibration;
  line.value("--scheme", "S", fmt::format("{} (the 4 bits that vllm-ascend takes)", kSchemeNames),
             [&](const std::string& name) { scheme = parse_scheme(name); });
  line.value("--calibration", "FILE", "Text like what the model will read; w8a8 needs it",
             [&](const std::string& file) { calibration = file; });
  ModelFlags model(line, &destination);
  line.positional("OUT", "The folder to create", destination);
  EngineFlags flags(line);
  line.without_effect(
      {"Engine", "Weights", "Batch and cache", "Ranks", "Graphs", "Speculation", "LoRA", "Images"},
      {"--threads", "--instruction-set", "--dtype"});
  line.check([&line, &flags] {
    if (!flags.options.model.quantization.empty() || flags.options.model.dummy_weights) {
      throw UsageError(
          "--quantization and --load-format dummy are for running a model; quantize takes --scheme");
    }
    if (const std::string& name = flags.options.device.name; name != DeviceOptions().name) {
      line.refuse("--device " + name, "calibrating on an accelerator");
    }
    if (flags.media.language_model_only) {
      line.refuse("--language-model-only", "a copy without the vision encoder");
    }
  });
  line.parse();
  if (destination.empty()) {
    throw UsageError("a folder to write is needed, as in `moraine quantize MODEL OUT`");
  }
  if (!scheme) throw UsageError("--scheme is needed: {}", kSchemeNames);
  if (scheme == Scheme::w8a8 && !calibration) {
    throw UsageError("w8a8 takes its input scales from a text: give --calibration FILE, or use w8a8-dynamic");
  }

  const Checkpoint source = model.open();
  if (source.gguf) {
    throw Error(
        "{} is a GGUF model, which lacks the config and tokenizer files that the result needs; start from "
        "the model as its makers published it",
        source.name);
  }
  require_stored_dtype(source.config, flags.options.model.dtype);
  QuantizeOptions options{.scheme = *scheme, .device = flags.options.device};
  if (calibration) {
    options.text = read_windows(*calibration, Tokenizer(source.tokenizer_path()), kCalibrationLength);
    if (const int num_tokens = longest(*options.text); num_tokens < kCalibrationLength) {
      log_warning("{} has only {} tokens; a few thousand calibrate better", calibration->string(),
                  num_tokens);
    }
  }
  ThreadPool pool(thread_count(flags.options.device));
  options.on_step = defer_signals();
  write_modelslim(source, destination, options, pool);
  if (scheme == Scheme::w4a8_dynamic) {
    log_info(
        "moraine runs this. For vllm-ascend, which takes 4 bits only in experts and without groups, use "
        "--scheme w4a8-experts on a MoE model");
  }
}

}  // namespace moraine::cli
