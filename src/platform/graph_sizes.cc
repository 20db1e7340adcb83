#include "platform/graph_sizes.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace moraine {
namespace {

using Sizes = std::vector<int>;

constexpr int kLargestDefaultSize = 512;

Sizes sorted_set(Sizes sizes) {
  std::ranges::sort(sizes);
  sizes.erase(std::unique(sizes.begin(), sizes.end()), sizes.end());
  return sizes;
}

// Takes the sizes above `limit` out of a sorted list, and returns them.
Sizes cut_above(Sizes& sizes, int limit) {
  const auto first = std::ranges::upper_bound(sizes, limit);
  Sizes cut(first, sizes.end());
  sizes.erase(first, sizes.end());
  return cut;
}

// A device's graph holds one dispatcher. Where AllGather takes over from MC2 the list ends at the capacity,
// so that however it is thinned, no MC2 step is padded into a graph of the other.
Sizes default_sizes(std::optional<int> max_tokens, const StepShape& shape, const DispatchRule& rule) {
  const int usual_top = std::min(2 * shape.max_num_seqs * shape.tokens_per_request, kLargestDefaultSize);
  const int top = std::min(max_tokens.value_or(usual_top), shape.max_num_batched_tokens);
  Sizes sizes;
  for (int size = 1; size <= top; size += std::min(size, size < 256 ? 8 : 16)) sizes.push_back(size);
  const bool falls_back = is_mc2(choose_dispatch(rule, 0).method) &&
                          choose_dispatch(rule, top).method == DispatchMethod::allgather;
  if (const int largest = shape.aligned_below(rule.capacity); falls_back && largest > 0) {
    cut_above(sizes, largest - 1);
    sizes.push_back(largest);
  }
  return sizes;
}

// Torchair's form: the list always ends at max_num_seqs.
Sizes sizes_for_requests(const Sizes& requests, const StepShape& shape, Remarks& remarks) {
  Sizes sizes = sorted_set(requests);
  if (const Sizes cut = cut_above(sizes, shape.max_num_seqs); !cut.empty()) {
    remarks.notes.push_back(fmt::format("graph batch sizes above --max-num-seqs {} are dropped: {}",
                                        shape.max_num_seqs, describe_sizes(cut)));
  }
  if (sizes.empty()) {
    sizes.push_back(1);
    remarks.notes.emplace_back("graph batch size 1 is added, as the list has no other");
  }
  if (sizes.back() < shape.max_num_seqs) {
    sizes.push_back(shape.max_num_seqs);
    remarks.notes.push_back(fmt::format("graph batch size {} is added, for --max-num-seqs", sizes.back()));
  }
  if (shape.tokens_per_request == 1) return sizes;
  const std::string before = describe_sizes(sizes);
  for (int& size : sizes) size *= shape.tokens_per_request;
  remarks.notes.push_back(fmt::format("at {} tokens a request, graph batch sizes {} become {} tokens",
                                      shape.tokens_per_request, before, describe_sizes(sizes)));
  return sizes;
}

// vLLM's form. A list that holds every decode step without drafts is made to hold them with drafts too.
Sizes sizes_for_tokens(const Sizes& tokens, const StepShape& shape, Remarks& remarks) {
  Sizes sizes = sorted_set(tokens);
  const int full = shape.full_decode_size();
  if (!sizes.empty() && sizes.back() >= shape.max_num_seqs && shape.aligned(sizes.back()) < full &&
      full <= shape.max_num_batched_tokens) {
    sizes.push_back(full);
    remarks.notes.push_back(
        fmt::format("graph size {} is added, for --max-num-seqs {} at {} tokens a request", full,
                    shape.max_num_seqs, shape.tokens_per_request));
  }
  return sizes;
}

Sizes align_sizes(const Sizes& wanted, const StepShape& shape, Remarks& remarks) {
  Sizes sizes = wanted;
  for (int& size : sizes) size = shape.aligned(size);
  sizes = sorted_set(std::move(sizes));
  if (sizes != wanted) {
    remarks.notes.push_back(
        fmt::format("graph sizes {} become {}: multiples of {}, for tensor-parallel size {} and {} a request",
                    describe_sizes(wanted), describe_sizes(sizes), shape.alignment(), shape.tensor_ranks,
                    counted(shape.tokens_per_request, "token")));
  }
  return sizes;
}

void drop_above_maximum(Sizes& sizes, int max_tokens, Remarks& remarks) {
  const Sizes cut = cut_above(sizes, max_tokens);
  if (cut.empty()) return;
  remarks.notes.push_back(fmt::format("graph sizes above --max-cudagraph-capture-size {} are dropped: {}",
                                      max_tokens, describe_sizes(cut)));
}

void drop_above_batch(Sizes& sizes, bool is_default, const StepShape& shape, Remarks& remarks) {
  const Sizes cut = cut_above(sizes, shape.max_num_batched_tokens);
  if (cut.empty()) return;
  (is_default && !sizes.empty() ? remarks.notes : remarks.warnings)
      .push_back(fmt::format("graph sizes above --max-num-batched-tokens {} are dropped: {}{}; "
                             "--max-num-batched-tokens {} would keep them",
                             shape.max_num_batched_tokens, describe_sizes(cut),
                             sizes.empty() ? ". None is left, so every step runs eagerly" : "", cut.back()));
}

// All2AllV learns its shapes on the host, in the middle of the step.
void drop_all2allv(Sizes& sizes, bool is_default, const StepShape& shape, const DispatchRule& rule,
                   Remarks& remarks) {
  const auto is_capturable = [&](int size) {
    return choose_dispatch(rule, size).method != DispatchMethod::all2allv;
  };
  const auto first = std::ranges::partition_point(sizes, is_capturable);
  if (first == sizes.end()) return;
  remarks.notes.push_back(
      fmt::format("graph sizes {} are dropped: they need all2allv, which no graph can hold",
                  describe_sizes({first, sizes.end()})));
  sizes.erase(first, sizes.end());

  const int largest = shape.aligned_below(rule.capacity);
  if (is_default && is_capturable(largest) && largest > (sizes.empty() ? 0 : sizes.back())) {
    sizes.push_back(largest);
    remarks.notes.push_back(
        fmt::format("graph size {} is added, the largest within the MC2 capacity", largest));
  }
  if (!sizes.empty()) return;
  if (rule.forced == DispatchMethod::all2allv) {
    remarks.notes.emplace_back("no graph size is left, so every step runs eagerly");
  } else {
    remarks.warnings.push_back(fmt::format(
        "no graph size is within the MC2 capacity of {} tokens, so every step runs eagerly; use {}",
        rule.capacity,
        largest > 0 ? fmt::format("--cudagraph-capture-sizes {}", largest)
                    : fmt::format("--mc2-capacity {}", shape.alignment())));
  }
}

}  // namespace

std::vector<int> capturable_sizes(const WantedSizes& wanted, const StepShape& shape, const DispatchRule& rule,
                                  Remarks& remarks) {
  const bool is_default = wanted.tokens.empty() && !wanted.requests;
  Sizes sizes = is_default ? default_sizes(wanted.max_tokens, shape, rule)
                           : sizes_for_tokens(wanted.tokens, shape, remarks);
  if (wanted.requests) {
    std::ranges::copy(sizes_for_requests(*wanted.requests, shape, remarks), std::back_inserter(sizes));
  }
  sizes = align_sizes(sorted_set(std::move(sizes)), shape, remarks);
  if (wanted.max_tokens) drop_above_maximum(sizes, *wanted.max_tokens, remarks);
  drop_above_batch(sizes, is_default, shape, remarks);
  drop_all2allv(sizes, is_default, shape, rule, remarks);
  return sizes;
}

// Counting from the largest, with ties to even, keeps the very sizes that vllm-ascend keeps.
std::vector<int> thin_sizes(std::span<const int> sizes, int count) {
  if (std::ssize(sizes) <= count) return {sizes.begin(), sizes.end()};
  const double step = count > 1 ? static_cast<double>(sizes.size() - 1) / (count - 1) : 0;
  Sizes kept;
  for (int i = count - 1; i >= 0; --i) kept.push_back(sizes.rbegin()[std::lrint(i * step)]);
  return kept;
}

DecodePadding decode_padding(std::span<const int> sizes, const StepShape& shape) {
  if (sizes.empty()) return {};
  DecodePadding padding{.max_requests =
                            std::min(shape.max_num_seqs, sizes.back() / shape.tokens_per_request)};
  double rows = 0;
  double padded_rows = 0;
  for (int requests = 1; requests <= padding.max_requests; ++requests) {
    const int tokens = requests * shape.tokens_per_request;
    const int size = *std::ranges::lower_bound(sizes, tokens);
    padding.max_tokens = std::max(padding.max_tokens, size - tokens);
    rows += size;
    padded_rows += size - tokens;
  }
  padding.share = padded_rows / std::max(rows, 1.0);
  return padding;
}

std::string describe_sizes(std::span<const int> sizes) {
  constexpr size_t kMostListed = 16;
  if (sizes.size() <= kMostListed) return fmt::format("{}", fmt::join(sizes, ", "));
  return fmt::format("{} ... {} ({} sizes)", fmt::join(sizes.first(4), ", "), fmt::join(sizes.last(2), ", "),
                     sizes.size());
}

}  // namespace moraine
