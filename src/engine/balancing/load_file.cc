#include "engine/balancing/load_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "base/error.h"
#include "base/file.h"
#include "base/file_writing.h"
#include "base/json.h"
#include "checkpoint/config.h"

namespace moraine {
namespace {

constexpr int kLoadFileVersion = 1;

}  // namespace

ExpertLoads read_expert_loads(const std::filesystem::path& file, const ModelShape& model) {
  const Config saved = Config::read(file);
  if (saved.get<int>("version") != kLoadFileVersion) {
    saved.reject("version", fmt::format("is not {}; use the moraine that wrote it", kLoadFileVersion));
  }
  const auto layers = saved.get<Config>("expert_tokens");
  const auto is_count = [](const Json& count) {
    return count.is_number_integer() && count.get<int64_t>() >= 0;
  };
  ExpertLoads loads;
  for (const auto& [key, counts] : layers.json().items()) {
    int layer = -1;
    const char* end = std::from_chars(key.data(), key.data() + key.size(), layer).ptr;
    if (*end != 0 || layer < 0 || layer >= model.num_layers) {
      layers.reject(key, fmt::format("is none of the model's {} layers", model.num_layers));
    }
    if (!counts.is_array() || std::ssize(counts) != model.num_experts ||
        !std::ranges::all_of(counts, is_count)) {
      layers.reject(
          key, fmt::format("must count the tokens of each of the model's {} experts", model.num_experts));
    }
    loads[layer] = counts.get<std::vector<int64_t>>();
  }
  if (loads.empty()) saved.reject("expert_tokens", "has no layer");
  return loads;
}

void write_expert_loads(const std::filesystem::path& file, const ExpertLoads& loads) {
  Json layers = Json::object();
  for (const auto& [layer, counts] : loads) layers[std::to_string(layer)] = counts;
  const std::string text = to_text(Json{{"version", kLoadFileVersion}, {"expert_tokens", layers}}) + "\n";
  std::string name = file.string() + ".XXXXXX";
  const int descriptor = mkostemp(name.data(), O_CLOEXEC);
  const File partial(name, descriptor);
  if (!write_all(descriptor, std::as_bytes(std::span(text))) || fsync(descriptor) != 0 ||
      rename(name.c_str(), file.c_str()) != 0) {
    const std::error_code cause(errno, std::generic_category());
    unlink(name.c_str());
    throw Error("cannot write {}: {}", file.string(), cause.message());
  }
}

}  // namespace moraine
