#include "device/ascend/feeds.h"

#include <algorithm>
#include <numeric>

#include "device/ascend/arithmetic.h"
#include "device/ascend/footprint.h"

namespace moraine::ascend {
namespace {

constexpr int64_t kFeedChunkBytes = 2 << 20;

}  // namespace

Feeds::Feeds(Queue& queue, const Graph& graph, const Capacity& capacity, const RunningStep& running,
             aclDataType type)
    : queue_(queue),
      graph_(graph),
      capacity_(capacity),
      running_(running),
      type_(type),
      lasting_(Memory::on_npu, kFeedChunkBytes),
      passing_(Memory::on_npu, kFeedChunkBytes),
      pinned_(Memory::pinned, kFeedChunkBytes) {}

StepRows Feeds::add(aclDataType type, Rows rows, int width, Sender sender) {
  const View all = lasting_.push(type, {ValueLayout::most_rows(capacity_, rows), width});
  return feeds_.emplace_back(StepRows(all, rows, running_), std::move(sender)).first;
}

StepRows Feeds::indices(Rows rows, int width, Fill<int> fill) {
  return add(ACL_INT32, rows, width, [=, this, fill = std::move(fill)](const View& to) {
    std::byte* const staged = pinned_.push(to.bytes());
    const std::span values(reinterpret_cast<int*>(staged), to.count());
    std::ranges::fill(values, 0);
    for (int row = 0; row < running_.live(rows); ++row) fill(row, values.subspan(row * width, width));
    queue_.move(to.data, staged, to.bytes(), ACL_MEMCPY_HOST_TO_DEVICE);
  });
}

StepRows Feeds::floats(int width, Fill<float> fill) {
  return add(type_, Rows::tokens, width,
             [this, fill = std::move(fill)](const View& to) { send_floats(to, fill); });
}

StepRows Feeds::input(InputId id) {
  if (!inputs_.contains(id)) {
    inputs_[id] =
        add(type_, Rows::tokens, graph_.inputs[id].width, [=, this](const View& to) { send_input(id, to); });
  }
  return inputs_[id];
}

void Feeds::send_floats(const View& rows, const Fill<float>& fill) {
  std::byte* const staged = pinned_.push(rows.bytes());
  std::vector<float> values(rows.width());
  for (int row = 0; row < rows.rows(); ++row) {
    std::ranges::fill(values, 0);
    if (row < running_.live(Rows::tokens)) fill(row, values);
    encode(values, type_, staged + rows.bytes() / rows.rows() * row);
  }
  queue_.move(rows.data, staged, rows.bytes(), ACL_MEMCPY_HOST_TO_DEVICE);
}

// Rows that are on the NPU are an earlier step's result, which this one may overwrite.
void Feeds::send_input(InputId id, const View& rows) {
  const Binding& binding = running_.inputs[id];
  const int num_live = running_.live(Rows::tokens);
  if (binding.rows.data == nullptr || num_live == 0) return queue_.zero(rows);
  if (!binding.rows.is_on_device) {
    return send_floats(rows, [&](int token, std::span<float> values) {
      if (const auto* given = binding.row<float>(token)) std::copy_n(given, values.size(), values.begin());
    });
  }
  std::vector<int> sources(binding.row_of_token.begin(), binding.row_of_token.end());
  if (sources.empty()) {
    sources.resize(num_live);
    std::iota(sources.begin(), sources.end(), 0);
  }
  const View result(const_cast<std::byte*>(binding.rows.data), type_,
                    {binding.rows.num_rows, binding.rows.row_bytes / bytes_of(type_)});
  take_rows(queue_, result.columns({0, rows.width()}), send_now(sources, {num_live}), rows[{0, num_live}]);
  queue_.zero(rows[{num_live, rows.rows()}]);
}

void Feeds::send() {
  passing_.pop_to({});
  pinned_.pop_to({});
  for (const auto& [rows, sender] : feeds_) sender(*rows);
}

View Feeds::send_now(std::span<const int> values, Shape shape) {
  View sent = passing_.push(ACL_INT32, std::move(shape));
  std::byte* const staged = pinned_.push(sent.bytes());
  std::ranges::copy(std::as_bytes(values), staged);
  queue_.move(sent.data, staged, sent.bytes(), ACL_MEMCPY_HOST_TO_DEVICE);
  return sent;
}

}  // namespace moraine::ascend
