#include "device/cpu/lora_weights.h"

#include <algorithm>

namespace moraine::cpu {
namespace {

// A matrix to pack, and the place that will point to it.
struct Unpacked {
  Matrix matrix;
  std::vector<const PackedMatrix**> places;
};

// In the order of their outputs.
std::vector<const LoraTerm*> terms_of(const std::vector<LoraTerm>& terms, int lora_id) {
  std::vector<const LoraTerm*> own;
  for (const LoraTerm& term : terms) {
    if (term.lora_id == lora_id) own.push_back(&term);
  }
  std::ranges::sort(own, {}, &LoraTerm::first_output);
  return own;
}

// Each `a` lies just before its `b`, in the order that a task reads them.
void cut_into_segments(std::span<const LoraTerm* const> terms, int num_outputs,
                       std::vector<LoraSegment>& segments, std::vector<Unpacked>& unpacked) {
  segments.reserve(2 * terms.size() + 1 + num_outputs / LoraSegment::kMaxOutputs);  // so that places hold
  const auto zeros_until = [&segments](int end) {
    const int begin = segments.empty() ? 0 : segments.back().outputs.end;
    if (begin < end) segments.push_back({{begin, end}});
  };
  for (const LoraTerm* term : terms) {
    zeros_until(term->first_output);
    const size_t a = unpacked.size();
    unpacked.push_back({term->a});
    for (int first = 0; first < term->b.outputs; first += LoraSegment::kMaxOutputs) {
      const Range rows{first, std::min(first + LoraSegment::kMaxOutputs, term->b.outputs)};
      LoraSegment& segment =
          segments.emplace_back(LoraSegment{rows + term->first_output, term->first_input, term->a.outputs});
      unpacked[a].places.push_back(&segment.a);
      unpacked.push_back({slice_outputs(term->b, rows), {&segment.b}});
    }
  }
  zeros_until(num_outputs);
}

void lay_out_groups(const op::Lora& op, PackedLora& packed, std::vector<Unpacked>& unpacked) {
  int last_id = 0;
  for (const std::vector<LoraTerm>& terms : op.terms) {
    for (const LoraTerm& term : terms) last_id = std::max(last_id, term.lora_id);
  }
  packed.num_experts = static_cast<int>(op.terms.size());
  packed.groups.resize((last_id + 1) * op.terms.size());
  for (int group = 0; group < std::ssize(packed.groups); ++group) {
    const auto terms = terms_of(op.terms[group % packed.num_experts], group / packed.num_experts);
    if (group == 0 || !terms.empty()) cut_into_segments(terms, op.outputs, packed.groups[group], unpacked);
  }
}

}  // namespace

LoraWeights::LoraWeights(const Graph& graph, WordFormat word_format, ThreadPool& pool) {
  std::vector<Unpacked> unpacked;
  for (const Node& node : graph.nodes) {
    if (const auto* lora = std::get_if<op::Lora>(&node.op)) lay_out_groups(*lora, ops_[lora], unpacked);
  }
  if (unpacked.empty()) return;

  int64_t bytes = 0;
  for (const Unpacked& each : unpacked) bytes += PackedMatrix::bytes_for({each.matrix, word_format});
  std::byte* memory = pages_.emplace(bytes, "the LoRA adapters").data();
  for (const Unpacked& each : unpacked) {
    const PackedMatrix& packed = matrices_.emplace_back(PanelLayout(each.matrix, word_format), memory);
    memory += PackedMatrix::bytes_for(packed.layout());
    for (const PackedMatrix** place : each.places) *place = &packed;
  }
  pool.for_each(static_cast<int>(unpacked.size()), [&](int index, int /*thread*/) {
    const Matrix& matrix = unpacked[index].matrix;
    matrices_[index].read_from(matrix, {0, matrix.outputs}, 0);
  });
}

}  // namespace moraine::cpu
