#include "engine/execution/stage_link.h"

#include "graph/stages.h"

namespace moraine {
namespace {

// Ranks of different stages exchange nothing else.
constexpr Channel kStageChannel = Channel::first_free;

}  // namespace

StageLink::StageLink(Communicator& world, const ParallelOptions& options, const Graph& graph)
    : world_(world), previous_(world.rank() + options.layout.num_ranks()) {
  if (previous_ < world.size()) width_ = graph.inputs[graph.find_input(ports::kIntermediates)].width;
  if (const int next = world.rank() - options.layout.num_ranks(); next >= 0) {
    next_.emplace(world, next, kStageChannel);
  }
}

std::optional<Binding> StageLink::receive(int num_tokens) {
  received_.resize(int64_t{num_tokens} * width_);
  if (!received_.empty()) {
    world_.wait(world_.receive(previous_, kStageChannel, std::as_writable_bytes(std::span(received_))),
                "the rows of the stage before");
  }
  if (next_) next_->flush();
  if (received_.empty()) return std::nullopt;
  return Binding{ports::kIntermediates, RowsView::of(received_, width_)};
}

void StageLink::send(Plan& plan, int num_tokens) {
  if (num_tokens == 0) return;
  const ResultRows rows = plan.fetch_all(ports::kIntermediates);
  std::vector<std::byte>& bytes = next_->bytes();
  bytes.clear();
  for (int token = 0; token < num_tokens; ++token) {
    const Bytes row = std::as_bytes(rows[token]);
    bytes.insert(bytes.end(), row.begin(), row.end());
  }
  next_->post();
}

}  // namespace moraine
