#pragma once

#include "base/floats.h"
#include "base/vectors.h"
#include "engine/open_model.h"
#include "models/tensors.h"
#include "support/oracle.h"

namespace moraine::testing {

// A copy of a fixture, for a test to change its config and its tensors.
class Altered {
 public:
  // A null in the patch for config.json removes a key.
  explicit Altered(const std::string& name, const std::string& patch = "{}") {
    dir_.copy_fixture(name.find('/') == std::string::npos ? "models/" + name : name);
    edit("config.json", [&](Json& config) { config.merge_patch(parse_json(patch, "the patch")); });
  }

  void edit(const std::string& name, const std::function<void(Json&)>& change) const {
    Json json = read_json(dir_.path() / name);
    change(json);
    dir_.write(name, to_text(json));
  }

  // Of each weight file in turn.
  void edit_tensors(const std::function<void(Tensors&)>& change) const {
    for (const auto& entry : std::vector(std::filesystem::directory_iterator(dir_.path()), {})) {
      const std::filesystem::path& file = entry.path();
      if (file.extension() == ".safetensors" && file.stem() != "probes") rewrite(file, change);
    }
  }

  // Multiplies the values for which `is_chosen(row, column)` holds, in every tensor with this ending.
  void multiply(const std::string& ending, float factor,
                const std::function<bool(int64_t, int64_t)>& is_chosen = nullptr) const {
    edit_tensors([&](Tensors& tensors) {
      for (auto& [name, tensor] : tensors) {
        if (!name.ends_with(ending)) continue;
        Floats values = to_floats(tensor.bytes, tensor.dtype);
        const int64_t width = std::ssize(values) / tensor.shape[0];
        for (int64_t i = 0; i < std::ssize(values); ++i) {
          if (!is_chosen || is_chosen(i / width, i % width)) values[i] *= factor;
        }
        const bool is_narrow = tensor.dtype == DType::bf16;
        tensor.bytes =
            is_narrow ? to_bytes(std::vector<BFloat16>(values.begin(), values.end())) : to_bytes(values);
        if (!is_narrow) tensor.dtype = DType::f32;
      }
    });
  }

  Checkpoint checkpoint() const { return open_checkpoint(dir_.path()); }
  Model model(const EngineOptions& options = {}) const { return open_model(checkpoint(), options); }

  Output output(const EngineOptions& options = {}) const {
    Engine engine = engine_on_threads(checkpoint(), options);
    return generate(engine, {.prompt = {5, 9, 2, 7, 10, 8},
                             .sampling = {.temperature = 0},
                             .max_tokens = 20,
                             .logprobs = 0,
                             .prompt_logprobs = 0});
  }

  // Of the prompt and of the greedy tokens after it.
  std::vector<PositionLogprobs> scores(const EngineOptions& options = {}) const {
    Output all = output(options);
    EXPECT_EQ(all.error, "");
    all.prompt_logprobs.insert(all.prompt_logprobs.end(), all.logprobs.begin(), all.logprobs.end());
    return all.prompt_logprobs;
  }

 private:
  TempDir dir_;
};

}  // namespace moraine::testing
