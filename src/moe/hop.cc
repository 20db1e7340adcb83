#include "moe/hop.h"

#include <algorithm>

namespace moraine {
namespace {

std::unique_ptr<Round> make_round(const Ranks& ranks, Hop::Receipt receipt, Round::Shape shape) {
  if (receipt == Hop::Receipt::counted) return std::make_unique<CountedRound>(ranks, std::move(shape));
  return std::make_unique<PostedRound>(ranks, std::move(shape));
}

}  // namespace

// There is room for every token to go to one place, so none is ever dropped.
Hop::Hop(const Ranks& ranks, const DispatchShape& shape, Routing routing, Receipt receipt)
    : topology_(ranks.topology),
      shape_(shape),
      routing_(std::move(routing)),
      out_(make_round(ranks, receipt,
                      {"a dispatch", routing_.targets, routing_.sources,
                       routing_.max_tokens * widest_format(shape).token_bytes()})),
      back_(make_round(
          ranks, receipt,
          {"a combine", routing_.sources, routing_.targets, int64_t{routing_.max_tokens} * shape.width * 4})),
      packed_(
          std::max(routing_.max_tokens * shape.top_k, max_arrivals()) * widest_format(shape).token_bytes(),
          "a dispatch"),
      sum_(shape.width),
      goes_(routing_.max_tokens * routing_.targets.size()),
      reply_sizes_(routing_.targets.size()),
      next_replies_(routing_.targets.size()),
      arrival_counts_(routing_.sources.size()) {
  messages_.reserve(std::max(routing_.targets.size(), routing_.sources.size()));
  arrivals_.reserve(max_arrivals());
}

std::span<const RoutedToken> Hop::forward(std::span<const RoutedToken> tokens, int row_bytes) {
  num_tokens_ = static_cast<int>(tokens.size());
  std::fill_n(goes_.begin(), tokens.size() * routing_.targets.size(), 0);
  for (int token = 0; token < num_tokens_; ++token) {
    for (const Choice& route : std::span(tokens[token].routes, shape_.top_k)) {
      const int target = routing_.target_of_expert[route.expert];
      if (target != kNoTarget) goes(token, target) = 1;
    }
  }

  const WireFormat format{shape_.top_k, row_bytes};
  messages_.clear();
  std::byte* end = packed_.data();
  for (int target = 0; target < std::ssize(routing_.targets); ++target) {
    std::byte* const begin = end;
    for (int token = 0; token < num_tokens_; ++token) {
      if (goes(token, target) != 0) end = format.write(tokens[token], end);
    }
    reply_sizes_[target] = format.count(messages_.emplace_back(begin, end)) * sizeof(float) * shape_.width;
  }

  arrivals_.clear();
  const std::span<const Bytes> incoming = out_->exchange(messages_);
  for (size_t source = 0; source < incoming.size(); ++source) {
    arrival_counts_[source] = format.count(incoming[source]);
    for (int i = 0; i < arrival_counts_[source]; ++i) arrivals_.push_back(format.read(incoming[source], i));
  }
  return arrivals_;
}

void Hop::backward(Strided<const float> partials, Strided<float> sums) {
  out_->release();
  messages_.clear();
  auto* end = reinterpret_cast<float*>(packed_.data());
  int arrival = 0;
  for (const int count : arrival_counts_) {
    float* const begin = end;
    for (int i = 0; i < count; ++i) end = std::copy_n(partials[arrival++], shape_.width, end);
    messages_.push_back(std::as_bytes(std::span(begin, end)));
  }
  add_up(back_->exchange(messages_, reply_sizes_), sums);
  back_->release();
}

void Hop::add_up(std::span<const Bytes> replies, Strided<float> sums) {
  std::ranges::transform(replies, next_replies_.begin(),
                         [](Bytes reply) { return reinterpret_cast<const float*>(reply.data()); });
  for (int token = 0; token < num_tokens_; ++token) {
    sum_.start(sums[token]);
    for (int target = 0; target < std::ssize(replies); ++target) {
      if (goes(token, target) == 0) continue;
      sum_.add(topology_.node_of(routing_.targets[target]), next_replies_[target]);
      next_replies_[target] += shape_.width;
    }
    sum_.finish();
  }
}

Traffic Hop::traffic() const {
  Traffic total = out_->traffic();
  total += back_->traffic();
  return total;
}

}  // namespace moraine
