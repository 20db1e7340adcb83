#include "device/ascend/weights.h"

#include <algorithm>
#include <array>
#include <bit>

#include "checkpoint/rotation.h"
#include "device/ascend/coverage.h"

namespace moraine::ascend {
namespace {

constexpr int64_t kVectorChunkBytes = 2 << 20;
constexpr int kValuesPerRead = 1 << 21;

template <typename T>
bool is_all_zeros(const std::vector<T>& values) {
  return std::ranges::all_of(values, [](T value) { return value == 0; });
}

Shape shape_of(const Graph& graph, std::span<const MatrixId> ids) {
  return {std::ssize(ids), graph.matrices[ids[0]].outputs, graph.matrices[ids[0]].inputs};
}

void make_floats(const Matrix& matrix, MatrixRows& rows, aclDataType type) {
  if (type == ACL_BF16 && matrix.format.element == Element::bf16) return;
  std::vector<float> values = dequantize(rows, matrix.format, matrix.inputs);
  for (size_t first = 0; matrix.format.input.rotate && first < values.size(); first += matrix.inputs) {
    rotate_blocks(std::span(values).subspan(first, matrix.inputs));
  }
  rows.values.resize(values.size() * bytes_of(type));
  encode(values, type, rows.values.data());
}

// The cube unit's own form of a scale, of which it reads the first 19 bits.
int64_t cube_scale(float scale) {
  constexpr uint32_t kLastBit = 1 << 13;
  return (std::bit_cast<uint32_t>(scale) + kLastBit / 2) & -kLastBit;
}

}  // namespace

WeightStore::WeightStore(const Context& context, ThreadPool& pool, const Graph& graph, aclDataType type,
                         const WeightStore* lender)
    : context_(context),
      pool_(pool),
      graph_(graph),
      type_(type),
      lender_(lender),
      memory_(Memory::on_npu, kVectorChunkBytes),
      one_(constant(std::array{1.0F}, ACL_FLOAT, {1})) {}

View WeightStore::constant(std::span<const float> values, aclDataType type, Shape shape) {
  std::vector<std::byte> encoded(values.size() * bytes_of(type));
  encode(values, type, encoded.data());
  return integers(encoded, type, std::move(shape));
}

NormWeights WeightStore::norm(const Norm& norm) {
  const auto send = [&](const std::vector<float>& values) {
    return constant(values, type_, {norm.gain.size});
  };
  NormWeights weights{send(norm.gain.read()), std::nullopt, norm.epsilon, norm.centered};
  if (norm.bias || norm.centered) {
    weights.bias = send(norm.bias ? norm.bias->read() : std::vector<float>(norm.gain.size));
  }
  return weights;
}

const MatrixStack* WeightStore::find(MatrixId first, aclDataType type) const {
  if (const auto own = stacks_.find({first, type}); own != stacks_.end()) return &own->second;
  const auto lent = graph_.borrowed.find(first);
  return lent == graph_.borrowed.end() ? nullptr : lender_->find(lent->second, type);
}

MatrixRows WeightStore::read(std::span<const MatrixId> ids, const View& values,
                             const std::function<void(const Matrix&, MatrixRows&)>& convert) {
  const int outputs = graph_.matrices[ids[0]].outputs;
  const int parts_each = ceil_div(outputs, ceil_div(kValuesPerRead, values.width()));
  const size_t num_rows = ids.size() * outputs;
  MatrixRows all{.scales = std::vector<float>(num_rows),
                 .sum_bias = std::vector<int32_t>(num_rows),
                 .bias = std::vector<float>(num_rows)};
  pool_.for_each(static_cast<int>(ids.size()) * parts_each, [&](int part, int /*thread*/) {
    const int index = part / parts_each;
    const Matrix& matrix = graph_.matrices[ids[index]];
    const Range range = share({0, outputs}, part % parts_each, parts_each);
    MatrixRows rows = matrix.read(range);
    convert(matrix, rows);
    context_.enter();
    upload(rows.values, values.select(0, index)[range].data);
    const int64_t first = int64_t{index} * outputs + range.begin;
    if (values.type == ACL_INT8) std::ranges::copy(rows.scales, all.scales.begin() + first);
    std::ranges::copy(rows.sum_bias, all.sum_bias.begin() + first);
    std::ranges::copy(rows.bias, all.bias.begin() + first);
  });
  return all;
}

const MatrixStack& WeightStore::floats(std::span<const MatrixId> ids, aclDataType type) {
  if (const MatrixStack* known = find(ids[0], type)) return *known;
  MatrixStack stack{.values = {nullptr, type, shape_of(graph_, ids)}, .one = one_};
  stack.values.place_at(values_.emplace_back(Memory::on_npu(stack.values.bytes())).data());
  const MatrixRows rest = read(
      ids, stack.values, [type](const Matrix& matrix, MatrixRows& rows) { make_floats(matrix, rows, type); });
  if (!is_all_zeros(rest.bias)) {
    stack.bias = constant(rest.bias, type, {stack.values.shape[0], stack.values.shape[1]});
  }
  return stacks_[{ids[0], type}] = std::move(stack);
}

const MatrixStack& WeightStore::as_run(std::span<const MatrixId> ids, bool are_experts) {
  const Matrix& first = graph_.matrices[ids[0]];
  if (!first.format.has_scales() || (context_.soc() == Platform::ascend_310p && is_ragged_on_310p(first))) {
    return floats(ids, type_);
  }
  if (const MatrixStack* known = find(ids[0], ACL_INT8)) return *known;
  MatrixStack stack{
      .values = {nullptr, ACL_INT8, shape_of(graph_, ids)}, .one = one_, .input = first.format.input};
  stack.values.place_at(values_.emplace_back(Memory::on_npu(stack.values.bytes())).data());
  const MatrixRows rest = read(ids, stack.values, [](const Matrix&, MatrixRows&) {});
  const Shape vectors{std::ssize(ids), first.outputs};
  stack.scales = scales_for(rest.scales, stack, are_experts);
  if (!is_all_zeros(rest.sum_bias)) stack.sum_bias = integers(rest.sum_bias, ACL_INT32, vectors);
  if (!is_all_zeros(rest.bias)) stack.bias = constant(rest.bias, type_, vectors);
  add_input_constants(ids, stack, are_experts);
  return stacks_[{ids[0], ACL_INT8}] = std::move(stack);
}

// Each product's document has a table of the types that go together.
View WeightStore::scales_for(const std::vector<float>& scales, const MatrixStack& stack, bool are_experts) {
  const Shape shape{stack.values.shape[0], stack.values.shape[1]};
  if (are_experts) return constant(scales, type_ == ACL_BF16 ? ACL_BF16 : ACL_FLOAT, shape);
  if (type_ == ACL_BF16 || stack.input.kind != InputQuantization::Kind::fixed) {
    return constant(scales, ACL_FLOAT, shape);
  }
  std::vector<int64_t> packed(scales.size());
  std::ranges::transform(scales, packed.begin(), cube_scale);
  return integers(packed, ACL_INT64, shape);
}

void WeightStore::add_input_constants(std::span<const MatrixId> ids, MatrixStack& stack, bool are_experts) {
  if (const std::optional<Vector>& multipliers = graph_.matrices[ids[0]].input_multipliers) {
    stack.input_multipliers = constant(multipliers->read(), type_, {multipliers->size});
  }
  if (stack.input.rotate && !rotation_) {
    std::vector<float> hadamard(kRotationBlock * kRotationBlock);
    for (int i = 0; i < kRotationBlock; ++i) hadamard[i * kRotationBlock + i] = 1;
    rotate_blocks(hadamard);
    rotation_ = constant(hadamard, type_, {kRotationBlock, kRotationBlock});
  }
  if (stack.input.rotate) stack.rotation = rotation_;
  if (stack.input.kind != InputQuantization::Kind::fixed) return;
  const int width = are_experts ? 1 : stack.values.width();
  std::vector<float> factors;
  for (const MatrixId id : ids) {
    const InputQuantization& input = graph_.matrices[id].format.input;
    factors.insert(factors.end(), width, 1 / input.scale);
    factors.insert(factors.end(), width, input.offset);
  }
  stack.input_factors = constant(factors, are_experts ? ACL_FLOAT : type_, {std::ssize(ids), 2 * width});
}

}  // namespace moraine::ascend
