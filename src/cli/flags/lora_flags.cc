#include "cli/flags/lora_flags.h"

#include <algorithm>

#include "checkpoint/config.h"

namespace moraine::cli {
namespace {

// vLLM's JSON form may also name the base, and say how experts are stored, which the tensors show.
LoraModule parse_lora_module(const std::string& text) {
  if (text.starts_with('{')) {
    const Config config = Config::parse(text, "--lora-modules");
    for (const std::string& key : config.keys()) {
      if (key == "name" || key == "path" || key == "base_model_name" || key == "is_3d_lora_weight") continue;
      config.reject(key, R"(is not known; give "name" and "path")");
    }
    return {config.get<std::string>("name"), config.get<std::string>("path")};
  }
  const size_t sign = text.find('=');
  return {text.substr(0, sign), sign == std::string::npos ? "" : text.substr(sign + 1)};
}

}  // namespace

void add_lora_flags(CommandLine& line, std::vector<LoraModule>& modules) {
  line.section("LoRA");
  line.toggle("--enable-lora", "", [] {});
  line.values("--lora-modules", "NAME=PATH", "peft adapters, which a request names as its model",
              [&modules](const std::string& text) {
                LoraModule module = parse_lora_module(text);
                if (module.name.empty() || module.path.empty()) {
                  throw UsageError("expected NAME=PATH, not {}", text);
                }
                if (std::ranges::count(modules, module.name, &LoraModule::name) > 0) {
                  throw UsageError("two adapters are called {}", module.name);
                }
                modules.push_back(std::move(module));
              });
}

}  // namespace moraine::cli
