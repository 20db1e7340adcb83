#pragma once

#include <span>
#include <variant>

#include "graph/ops/attention.h"
#include "graph/ops/exchanges.h"
#include "graph/ops/experts.h"
#include "graph/ops/products.h"
#include "graph/ops/recurrent.h"
#include "graph/ops/rows.h"

// The op set. ops/op.h says what makes an op.
namespace moraine {

using Op = std::variant<
    // rows.h
    op::Input, op::Embed, op::AddGridEmbedding, op::MergeInput, op::Cast, op::Scale, op::Add, op::AddNorm,
    op::Concat, op::PickColumns, op::SiluMul, op::SigmoidMul, op::Gelu, op::SelectOutputs, op::MergeRows,
    // products.h
    op::RoundRows, op::Quantize, op::Linear, op::HeadLinear, op::RowParallelLinear,
    // attention.h
    op::RopeAngles, op::RopeCache, op::Attention, op::LatentCache, op::LatentAttention,
    op::MultiHeadLatentAttention, op::EncoderAttention,
    // recurrent.h
    op::GatedDelta,
    // experts.h
    op::Route, op::SortRoutes, op::GroupedLinear, op::Combine, op::Experts,
    // exchanges.h
    op::GatherColumns, op::GatherEmbeddings, op::AllReduce, op::SendToExperts, op::CollectFromExperts>;

const Traits& traits_of(const Op& op);
bool is_compound(const Op& op);

std::span<const MatrixId> matrices_multiplied(const Op& op);

// With the one that it looks rows up in.
std::span<MatrixId> matrices_read(Op& op);
std::span<const MatrixId> matrices_read(const Op& op);

}  // namespace moraine
