#pragma once

#include <concepts>
#include <span>
#include <variant>

#include "graph/ops/activations.h"
#include "graph/ops/attention.h"
#include "graph/ops/cached_rows.h"
#include "graph/ops/exchanges.h"
#include "graph/ops/experts.h"
#include "graph/ops/lora.h"
#include "graph/ops/ngrams.h"
#include "graph/ops/pooling.h"
#include "graph/ops/products.h"
#include "graph/ops/recurrent.h"
#include "graph/ops/rows.h"
#include "graph/ops/sparse_attention.h"
#include "graph/ops/streams.h"

// The op set. ops/op.h says what makes an op.
namespace moraine {

using Op = std::variant<
    // rows.h
    op::Input, op::Embed, op::TokenId, op::AddGridEmbedding, op::MergeInput, op::Cast, op::Scale,
    op::ScaleColumns, op::Add, op::AddNorm, op::GroupNorm, op::Concat, op::PickColumns, op::SelectOutputs,
    op::MergeRows,
    // activations.h
    op::SiluMul, op::SigmoidMul, op::Gelu, op::GatedActivation, op::Squash,
    // streams.h
    op::MixStreams, op::MatchStreams, op::StreamWeights,
    // products.h
    op::RoundRows, op::Quantize, op::Linear, op::HeadLinear, op::RowParallelLinear,
    // attention.h
    op::RopeAngles, op::Rotate, op::RopeCache, op::Attention, op::LatentCache, op::LatentAttention,
    op::MultiHeadLatentAttention, op::EncoderAttention,
    // cached_rows.h
    op::CacheRows, op::RecentRows, op::PoolRows,
    // sparse_attention.h
    op::SelectKeys, op::SparseAttention,
    // ngrams.h
    op::NgramEmbed,
    // pooling.h
    op::EmbedPosition, op::EmbedInput, op::PoolSequence,
    // recurrent.h
    op::GatedDelta,
    // experts.h
    op::Route, op::SortRoutes, op::GroupedLinear, op::Combine, op::Experts,
    // lora.h
    op::LoraId, op::Lora,
    // exchanges.h
    op::GatherColumns, op::GatherEmbeddings, op::AllReduce, op::SendToExperts, op::CollectFromExperts>;

// For a device's list of the ops that it has.
template <typename Held, typename... Listed>
concept OneOf = (std::same_as<Held, Listed> || ...);

const Traits& traits_of(const Op& op);
bool is_compound(const Op& op);

std::span<const MatrixId> matrices_multiplied(const Op& op);

// With the one that it looks rows up in.
std::span<MatrixId> matrices_read(Op& op);
std::span<const MatrixId> matrices_read(const Op& op);

}  // namespace moraine
