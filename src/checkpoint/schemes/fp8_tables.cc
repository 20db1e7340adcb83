#include "checkpoint/schemes/fp8_tables.h"

#include "checkpoint/schemes/quantization.h"

namespace moraine::schemes {
namespace {

std::vector<std::string> tables_named_by(const Config& model) {
  std::vector<std::string> tables;
  if (const auto config = find_quantization_config(model)) tables = config->get("modules_to_convert", tables);
  if (model.get("text_config", model).find<std::string>("ple_embedding_dtype") == "float8_e4m3fn") {
    tables.emplace_back("ngram_embedding");
  }
  return tables;
}

}  // namespace

Fp8Tables::Fp8Tables(const Config& model) : named_(tables_named_by(model)) {}

bool Fp8Tables::contains(const Layer& layer) const {
  if (!is_table(layer.prefix())) return false;
  if (!layer.has_files()) return named_.contains(layer.prefix());
  const Tensor* weight = layer.find("weight");
  return weight != nullptr && weight->dtype == DType::fp8 && layer.find("weight_scale_inv") == nullptr;
}

Matrix Fp8Tables::matrix(Layer& layer, TensorTable& table) {
  const std::string whole = layer.prefix().substr(0, layer.prefix().rfind(".shard_"));
  const Tensor scale = table.take(whole + ".weight_scale", kFloats, {1});
  return amend(layer.matrix("FP8", {.element = Element::fp8}, {.values = layer.take_weight({DType::fp8})}),
               [scale](Range range, MatrixRows& rows) {
                 rows.scales.assign(range.size(), scale.read_floats().front());
               });
}

}  // namespace moraine::schemes
