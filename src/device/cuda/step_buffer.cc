#include "device/cuda/step_buffer.h"

#include <algorithm>
#include <array>
#include <utility>

namespace moraine::cuda {
namespace {

int64_t with_room_to_grow(int64_t bytes) { return bytes + bytes / 2; }

}  // namespace

StepBuffer::StepBuffer(const Context& context, const Graph& graph, const Capacity& capacity)
    : context_(context),
      view_(Memory::on_gpu(sizeof(StepView), "a step")),
      saver_of_state_(capacity.num_states) {
  for (const Node& node : graph.nodes) {
    if (const auto* op = std::get_if<op::PictureRows>(&node.op)) {
      picture_width_ = std::max(picture_width_, op->first_column + graph.type(node.outputs[0]).width);
    }
  }
  // Only pictures, and sequences that share many blocks, take more.
  constexpr int64_t kBytesPerToken = sizeof(StepToken) + sizeof(StepRun) + sizeof(DrawRequest) + sizeof(int);
  reserve(capacity.num_tokens * kBytesPerToken + int64_t{capacity.num_blocks} * 4);
}

int64_t StepBuffer::input_bytes(const Graph& graph, const Capacity& capacity) {
  const auto input = std::ranges::find_if(
      graph.nodes, [](const Node& node) { return holds_alternative<op::Input>(node.op); });
  if (input == graph.nodes.end()) return 0;
  return with_room_to_grow(int64_t{capacity.num_tokens} * graph.type(input->outputs[0]).width * 4);
}

void StepBuffer::reserve(int64_t bytes) {
  if (bytes <= arrays_.bytes() && staged_.bytes() > 0) return;
  arrays_ = {};
  staged_ = Memory::pinned(Memory::kAlignment + with_room_to_grow(bytes), "a step");
  arrays_ = Memory::on_gpu(with_room_to_grow(bytes), "a step");
}

void StepBuffer::describe_sequences(const Step& step) {
  std::ranges::fill(saver_of_state_, -1);
  for (int token = 0; token < std::ssize(step.state_saves) && !saver_of_state_.empty(); ++token) {
    if (step.state_saves[token] >= 0) saver_of_state_[step.state_saves[token]] = token;
  }
  sequences_.clear();
  blocks_.clear();
  for (const auto& [rows, blocks, state] : step.sequences) {
    const int saver = state >= 0 && !saver_of_state_.empty() ? saver_of_state_[state] : -1;
    sequences_.push_back({rows.begin, rows.size(), static_cast<int>(blocks_.size()), state,
                          saver >= 0 && !rows.contains(saver) ? 1 : 0});
    blocks_.insert(blocks_.end(), blocks.begin(), blocks.end());
  }
}

void StepBuffer::describe_tokens(const Step& step, const StepExtras& extras) {
  const auto entry = [](std::span<const int> all, int token, int otherwise) {
    return all.empty() ? otherwise : all[token];
  };
  tokens_.clear();
  pictures_.clear();
  int num_pictures = 0;
  for (int sequence = 0; sequence < std::ssize(step.sequences); ++sequence) {
    for (int row = step.sequences[sequence].rows.begin; row < step.sequences[sequence].rows.end; ++row) {
      const int position = entry(step.positions, row, 0);
      const std::array rope =
          step.rope_positions.empty() ? std::array{position, position, position} : step.rope_positions[row];
      const float* picture = step.picture_row(row);
      if (picture != nullptr) pictures_.insert(pictures_.end(), picture, picture + picture_width_);
      tokens_.push_back({.id = step.tokens[row],
                         .position = position,
                         .slot = entry(step.slots, row, 0),
                         .rope_positions = {rope[0], rope[1], rope[2]},
                         .sequence = sequence,
                         .state_save = step.state_save(row),
                         .input_row = entry(extras.hidden_rows, row, row),
                         .picture_row = picture != nullptr ? num_pictures++ : -1});
    }
  }
}

void StepBuffer::upload(const Step& step, const StepExtras& extras) {
  constexpr int kArrayAlignment = 16;
  describe_sequences(step);
  describe_tokens(step, extras);
  const auto arrays = std::tuple(std::span(tokens_), std::span(sequences_), step.output_rows,
                                 std::span(blocks_), step.input, std::span(pictures_), extras.draws);
  reserve(std::apply([](auto... array) { return (round_up(array.size_bytes(), kArrayAlignment) + ...); },
                     arrays));

  std::byte* const staged = staged_.data() + Memory::kAlignment;
  int64_t end = 0;
  const auto stage = [&]<typename T>(std::span<T> array) {
    std::ranges::copy(std::as_bytes(array), staged + end);
    return reinterpret_cast<const T*>(
        arrays_.data() + std::exchange(end, end + round_up(array.size_bytes(), kArrayAlignment)));
  };
  const auto [tokens, sequences, output_rows, blocks, input, pictures, draws] =
      std::apply([&](auto... array) { return std::tuple{stage(array)...}; }, arrays);
  draws_ = draws;
  *staged_.data<StepView>() = {step.num_rows(Rows::tokens),
                               step.num_rows(Rows::outputs),
                               static_cast<int>(sequences_.size()),
                               picture_width_,
                               tokens,
                               sequences,
                               output_rows,
                               blocks,
                               extras.hidden_rows.empty() ? input : extras.hidden_states,
                               pictures};
  context_.copy(view_.data(), staged_.data(), sizeof(StepView), cudaMemcpyHostToDevice);
  context_.copy(arrays_.data(), staged, end, cudaMemcpyHostToDevice);
}

}  // namespace moraine::cuda
