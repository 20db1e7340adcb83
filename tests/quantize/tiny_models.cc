#include "tiny_models.h"

#include <fmt/core.h>

#include <cmath>
#include <random>

#include "base/vectors.h"
#include "graph/passes.h"
#include "quantize/tensor_writer.h"
#include "support/devices.h"
#include "support/paths.h"

namespace moraine::testing {
namespace {

class LlamaWriter {
 public:
  static constexpr int kVocab = 100;
  static constexpr int kHidden = 32;
  static constexpr int kHeadDim = 8;
  static constexpr int kIntermediate = 64;
  static constexpr int kLayers = 14;

  explicit LlamaWriter(float outlier) : outlier_(outlier) {}

  void write(const std::filesystem::path& folder) {
    add("model.embed_tokens.weight", {kVocab, kHidden}, [&](int, int) { return normal_(random_); });
    for (int i = 0; i < kLayers; ++i) {
      const std::string layer = fmt::format("model.layers.{}.", i);
      add_norm(layer + "input_layernorm");
      add_linear(layer + "self_attn.q_proj", kHidden, kHidden, false);
      add_linear(layer + "self_attn.k_proj", 2 * kHeadDim, kHidden, false);
      add_linear(layer + "self_attn.v_proj", 2 * kHeadDim, kHidden, true);
      add_linear(layer + "self_attn.o_proj", kHidden, kHidden, false);
      add_norm(layer + "post_attention_layernorm");
      add_linear(layer + "mlp.gate_proj", kIntermediate, kHidden, false);
      add_linear(layer + "mlp.up_proj", kIntermediate, kHidden, true);
      add_linear(layer + "mlp.down_proj", kHidden, kIntermediate, false);
    }
    add("model.norm.weight", {kHidden}, [](int, int) { return 1; });

    create_directories(folder);
    const TensorWriter writer(folder, "model", tensors_, 1 << 30);
    for (const TensorPiece& tensor : tensors_) writer.write(tensor);
    write_text(folder / "config.json",
               fmt::format(R"({{"model_type": "llama", "vocab_size": {}, "hidden_size": {},
        "intermediate_size": {}, "num_hidden_layers": {}, "num_attention_heads": 4, "num_key_value_heads": 2,
        "attention_bias": true, "mlp_bias": true, "tie_word_embeddings": true, "max_position_embeddings": 1024,
        "rope_theta": 10000, "torch_dtype": "float32"}})",
                           kVocab, kHidden, kIntermediate, kLayers));
  }

 private:
  float size_of(int channel) const { return channel % kHeadDim == 3 ? outlier_ : 1; }

  template <typename Entry>
  void add(std::string name, const TensorShape& shape, Entry entry) {
    std::vector<float> values;
    for (int row = 0; row < shape[0]; ++row) {
      for (int column = 0; column < (shape.size() > 1 ? shape[1] : 1); ++column) {
        values.push_back(entry(row, column));
      }
    }
    tensors_.push_back({std::move(name), DType::f32, shape, 0, to_bytes(values)});
  }

  void add_norm(const std::string& name) {
    add(name + ".weight", {kHidden}, [&](int channel, int) { return size_of(channel); });
  }

  void add_linear(const std::string& name, int outputs, int inputs, bool makes_outliers) {
    const auto draw = [&](int row) {
      return normal_(random_) / std::sqrt(2.0F * inputs) * (makes_outliers ? size_of(row) : 1);
    };
    add(name + ".weight", {outputs, inputs},
        [&](int row, int column) { return draw(row) / size_of(column); });
    add(name + ".bias", {outputs}, [&](int row, int) { return draw(row); });
  }

  float outlier_;
  std::mt19937 random_;
  std::normal_distribution<float> normal_;
  std::vector<TensorPiece> tensors_;
};

}  // namespace

Checkpoint tiny_checkpoint(const std::string& name) { return open_checkpoint(fixture("models/" + name)); }

void write_llama(const std::filesystem::path& folder, float outlier) { LlamaWriter(outlier).write(folder); }

Windows random_text(int vocab_size, int num_windows, int length, int seed) {
  std::mt19937 random(seed);
  Windows windows(num_windows, std::vector<Token>(length));
  for (std::vector<Token>& window : windows) {
    for (Token& token : window) token = static_cast<Token>(random() % vocab_size);
  }
  return windows;
}

std::vector<std::vector<float>> run_reference(Graph graph, const std::vector<Token>& tokens) {
  quantize_inputs(graph);
  const int length = static_cast<int>(tokens.size());
  const Capacity capacity = lone_capacity(graph, length);
  std::vector<std::vector<float>> results;
  for (const std::vector<Row>& rows :
       Evaluation(graph, capacity).run(lone_step(capacity, tokens, {0, length}), {})) {
    std::vector<float>& result = results.emplace_back();
    for (const Row& row : rows) result.insert(result.end(), row.begin(), row.end());
  }
  return results;
}

}  // namespace moraine::testing
