#include "graph/builder.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"

namespace moraine {
namespace {

using Kind = ValueType::Kind;

void expect(const char* op, std::string_view what, int actual, int expected) {
  if (actual != expected) throw Error("{}: {} is {}, expected {}", op, what, actual, expected);
}

void expect_multiple(const char* op, std::string_view what, int actual, int divisor) {
  if (actual <= 0 || actual % divisor != 0) {
    throw Error("{}: {} is {}, expected a multiple of {}", op, what, actual, divisor);
  }
}

void expect_at_most(const char* op, std::string_view what, int actual, int most) {
  if (actual < 1 || actual > most) throw Error("{}: {} is {}, expected 1 to {}", op, what, actual, most);
}

void expect_norm(const char* op, const Norm& norm, int width) {
  expect(op, "the size of " + norm.gain.name, norm.gain.size, width);
  if (norm.bias) expect(op, "the size of " + norm.bias->name, norm.bias->size, width);
}

}  // namespace

MatrixId GraphBuilder::add_matrix(Matrix matrix) {
  graph_.matrices.push_back(std::move(matrix));
  return static_cast<MatrixId>(graph_.matrices.size()) - 1;
}

MatrixId GraphBuilder::borrow_matrix(const GraphBuilder& lender, MatrixId id) {
  const MatrixId own = add_matrix(lender.matrix(id));
  graph_.borrowed[own] = id;
  return own;
}

CacheId GraphBuilder::add_cache(CacheSpec cache) {
  graph_.caches.push_back(std::move(cache));
  return static_cast<CacheId>(graph_.caches.size()) - 1;
}

StateId GraphBuilder::add_state(StateSpec state) {
  graph_.states.push_back(state);
  return static_cast<StateId>(graph_.states.size()) - 1;
}

const Norm& GraphBuilder::norm_that_made(Value normed) const {
  const auto makes_it = [normed](const Node& node) { return node.outputs[0] == normed; };
  return std::get<op::AddNorm>(std::find_if(graph_.nodes.rbegin(), graph_.nodes.rend(), makes_it)->op).norm;
}

Value GraphBuilder::input(int width) { return append(op::Input{}, {}, {.width = width}); }

Value GraphBuilder::embed(MatrixId table, int first_token) {
  return append(op::Embed{table, first_token}, {}, {.width = graph_.matrices.at(table).inputs});
}

Value GraphBuilder::add_grid_embedding(Value x, op::AddGridEmbedding op) {
  constexpr const char* kOp = op::AddGridEmbedding::kName;
  const Matrix& table = graph_.matrices.at(op.table);
  expect(kOp, "the width of " + table.name, table.inputs, width(x));
  expect_at_most(kOp, "the size of the square", op.side * op.side, table.outputs);
  return append(op, {x}, typed(kOp, x));
}

Value GraphBuilder::picture_rows(Value x, op::PictureRows op) {
  return append(op, {x}, typed(op::PictureRows::kName, x));
}

Value GraphBuilder::scale(Value x, float factor) {
  return factor == 1 ? x : append(op::Scale{factor}, {x}, typed(op::Scale::kName, x));
}

Value GraphBuilder::add(Value x, Value y) {
  const ValueType type = typed(op::Add::kName, y);
  expect(op::Add::kName, "the second width", type.width, typed(op::Add::kName, x).width);
  expect(op::Add::kName, "the second number of rows a token", type.copies, graph_.type(x).copies);
  return append(op::Add{}, {x, y}, type);
}

Value GraphBuilder::norm(Value x, Norm norm) {
  const ValueType type = typed(op::AddNorm::kName, x);
  expect_norm(op::AddNorm::kName, norm, type.width);
  return append(op::AddNorm{std::move(norm)}, {x}, type);
}

GraphBuilder::NormedSum GraphBuilder::add_norm(Value x, Value update, Norm norm) {
  const ValueType type = typed(op::AddNorm::kName, update);
  expect(op::AddNorm::kName, "the update's width", type.width, width(x));
  expect(op::AddNorm::kName, "the update's rows a token", type.copies, graph_.type(x).copies);
  const NormedSum result{this->norm(x, std::move(norm)), graph_.add_value(type)};
  graph_.nodes.back().inputs.push_back(update);
  graph_.nodes.back().outputs.push_back(result.sum);
  return result;
}

Value GraphBuilder::linear(Value x, MatrixId matrix) {
  const Matrix& weights = graph_.matrices.at(matrix);
  const ValueType type = typed(op::Linear::kName, x);
  expect(op::Linear::kName, "the input width of " + weights.name, type.width, weights.inputs);
  expect(op::Linear::kName, "the number of rows a token", type.copies, 1);
  return append(op::Linear{matrix}, {x}, {.width = weights.outputs, .rows = type.rows});
}

Value GraphBuilder::head_linear(Value heads, std::vector<MatrixId> matrices) {
  constexpr const char* kOp = op::HeadLinear::kName;
  const int outputs = graph_.matrices.at(matrices.at(0)).outputs;
  const auto num_heads = static_cast<int>(matrices.size());
  expect_multiple(kOp, "the width", typed(kOp, heads).width, num_heads);
  for (const MatrixId id : matrices) {
    const Matrix& matrix = graph_.matrices.at(id);
    expect_at_most(kOp, "the input width of " + matrix.name, matrix.inputs, width(heads) / num_heads);
    expect(kOp, "the output width of " + matrix.name, matrix.outputs, outputs);
    if (matrix.format.input != InputQuantization{}) throw Error("{}: {} takes no floats", kOp, matrix.name);
  }
  return append(op::HeadLinear{std::move(matrices)}, {heads}, {.width = num_heads * outputs});
}

Value GraphBuilder::concat(std::vector<Value> parts) {
  if (parts.size() == 1) return parts[0];
  ValueType whole{.copies = graph_.type(parts.at(0)).copies, .rows = graph_.type(parts[0]).rows};
  for (const Value part : parts) {
    expect(op::Concat::kName, "a part's rows a token", typed(op::Concat::kName, part).copies, whole.copies);
    whole.width += width(part);
  }
  return append(op::Concat{}, std::move(parts), whole);
}

Value GraphBuilder::pick_columns(Value x, std::vector<Range> columns) {
  ValueType type = typed(op::PickColumns::kName, x);
  type.width = 0;
  for (const Range range : columns) {
    expect_at_most(op::PickColumns::kName, "the end of a range", range.end, width(x));
    expect_at_most(op::PickColumns::kName, "the size of a range", range.size(), range.end);
    type.width += range.size();
  }
  return append(op::PickColumns{std::move(columns)}, {x}, type);
}

Value GraphBuilder::merge_rows(Value x, int count) {
  return append(op::MergeRows{count}, {x},
                {.width = count * typed(op::MergeRows::kName, x).width, .rows = Rows::outputs});
}

Value GraphBuilder::silu_mul(Value gate_up) {
  ValueType type = typed(op::SiluMul::kName, gate_up);
  expect_multiple(op::SiluMul::kName, "the width", type.width, 2);
  type.width /= 2;
  return append(op::SiluMul{}, {gate_up}, type);
}

Value GraphBuilder::sigmoid_mul(Value x, Value gates) {
  constexpr const char* kOp = op::SigmoidMul::kName;
  if (typed(kOp, gates).width != 1) expect(kOp, "the number of gates", width(gates), width(x));
  return append(op::SigmoidMul{}, {x, gates}, typed(kOp, x));
}

Value GraphBuilder::gelu(Value x, op::Gelu op) { return append(op, {x}, typed(op::Gelu::kName, x)); }

Value GraphBuilder::rope_angles(op::RopeAngles op) {
  const int width = 2 * static_cast<int>(op.frequencies.size());
  if (!op.axes.empty()) expect(op::RopeAngles::kName, "the number of axes", std::ssize(op.axes), width / 2);
  return append(std::move(op), {}, {.width = width});
}

Value GraphBuilder::rope_cache(Value qkv, Value angles, op::RopeCache op) {
  constexpr const char* kOp = op::RopeCache::kName;
  const CacheSpec& cache = graph_.caches.at(op.cache);
  const int query_width = typed(kOp, qkv).width - 2 * cache.width();
  expect_multiple(kOp, "the width of the queries", query_width, cache.width());
  expect_at_most(kOp, "the width of the angles", typed(kOp, angles).width, cache.head_dim);
  if (op.query_norm) expect_norm(kOp, *op.query_norm, cache.head_dim);
  if (op.key_norm) expect_norm(kOp, *op.key_norm, cache.head_dim);
  return append(std::move(op), {qkv, angles}, {.width = query_width});
}

Value GraphBuilder::attention(Value queries, op::Attention op) {
  const ValueType type = typed(op::Attention::kName, queries);
  expect_multiple(op::Attention::kName, "the width", type.width, graph_.caches.at(op.cache).width());
  return append(op, {queries}, type);
}

Value GraphBuilder::latent_cache(Value queries, Value compressed, Value angles, op::LatentCache op) {
  constexpr const char* kOp = op::LatentCache::kName;
  const CacheSpec& cache = graph_.caches.at(op.cache);
  const int rotary_dim = cache.head_dim - cache.latent_rank.value();
  expect(kOp, "the width of latent and key", typed(kOp, compressed).width, cache.head_dim);
  expect(kOp, "the width of the angles", typed(kOp, angles).width, rotary_dim);
  expect_multiple(kOp, "the width of the queries", typed(kOp, queries).width, op.num_heads);
  expect_at_most(kOp, "the rotary size", rotary_dim, width(queries) / op.num_heads);
  expect_norm(kOp, op.norm, *cache.latent_rank);
  const ValueType type{.width = op.num_heads * rotary_dim};
  return append(std::move(op), {queries, compressed, angles}, type);
}

Value GraphBuilder::latent_attention(Value queries, Value rotary_queries, op::LatentAttention op) {
  constexpr const char* kOp = op::LatentAttention::kName;
  const CacheSpec& cache = graph_.caches.at(op.cache);
  const int rank = cache.latent_rank.value();
  const ValueType type = typed(kOp, queries);
  expect_multiple(kOp, "the width", type.width, rank);
  expect(kOp, "the rotary width", typed(kOp, rotary_queries).width,
         type.width / rank * (cache.head_dim - rank));
  return append(op, {queries, rotary_queries}, type);
}

Value GraphBuilder::encoder_attention(Value qkv, Value angles, op::EncoderAttention op) {
  constexpr const char* kOp = op::EncoderAttention::kName;
  expect_multiple(kOp, "the width", typed(kOp, qkv).width, 3 * typed(kOp, angles).width);
  return append(op, {qkv, angles}, {.width = width(qkv) / 3});
}

Value GraphBuilder::gated_delta(Value projected, Value head_gates, op::GatedDelta op) {
  constexpr const char* kOp = op::GatedDelta::kName;
  const StateSpec& state = graph_.states.at(op.state);
  const int value_width = state.num_heads * state.value_dim;
  const int num_channels = 2 * op.num_key_heads * state.key_dim + value_width;
  expect_multiple(kOp, "the number of value heads", state.num_heads, op.num_key_heads);
  expect(kOp, "the width", typed(kOp, projected).width, num_channels + value_width);
  expect(kOp, "the width of b and a", typed(kOp, head_gates).width, 2 * state.num_heads);
  expect(kOp, "the size of " + op.taps.name, op.taps.size, state.num_taps * num_channels);
  expect(kOp, "the size of " + op.log_rates.name, op.log_rates.size, state.num_heads);
  expect(kOp, "the size of " + op.step_biases.name, op.step_biases.size, state.num_heads);
  expect_norm(kOp, op.norm, state.value_dim);
  return append(std::move(op), {projected, head_gates}, {.width = value_width});
}

Value GraphBuilder::route(Value logits, op::Route op) {
  const int num_experts = typed(op::Route::kName, logits).width;
  expect_at_most(op::Route::kName, "top_groups", op.top_groups, op.num_groups);
  expect_multiple(op::Route::kName, "the number of experts", num_experts, op.num_groups);
  expect_at_most(op::Route::kName, "top_k", op.top_k, num_experts / op.num_groups * op.top_groups);
  if (op.bias) expect(op::Route::kName, "the size of " + op.bias->name, op.bias->size, num_experts);
  const ValueType type{.kind = Kind::routes, .width = num_experts, .copies = op.top_k};
  return append(std::move(op), {logits}, type);
}

Value GraphBuilder::dispatch(Value routes, op::Dispatch op) {
  ValueType type = typed(op::Dispatch::kName, routes, Kind::routes);
  type.kind = Kind::groups;
  return append(op, {routes}, type);
}

Value GraphBuilder::grouped_linear(Value x, Value groups, std::vector<MatrixId> matrices) {
  constexpr const char* kOp = op::GroupedLinear::kName;
  const ValueType input = graph_.type(x).kind == Kind::codes ? graph_.type(x) : typed(kOp, x);
  const ValueType routing = typed(kOp, groups, Kind::groups);
  expect(kOp, "the number of matrices", static_cast<int>(matrices.size()), routing.width);
  if (input.copies != 1) expect(kOp, "the number of rows a token", input.copies, routing.copies);
  const int outputs = graph_.matrices.at(matrices[0]).outputs;
  for (const MatrixId id : matrices) {
    const Matrix& expert = graph_.matrices.at(id);
    expect(kOp, "the input width of " + expert.name, input.width, expert.inputs);
    expect(kOp, "the output width of " + expert.name, expert.outputs, outputs);
    if (expert.input_multipliers) throw Error("{}: {} has input multipliers", kOp, expert.name);
  }
  return append(op::GroupedLinear{std::move(matrices)}, {x, groups},
                {.width = outputs, .copies = routing.copies, .rows = routing.rows});
}

Value GraphBuilder::combine(Value copies, Value routes) {
  const ValueType type = typed(op::Combine::kName, copies);
  expect(op::Combine::kName, "the number of rows a token", type.copies,
         typed(op::Combine::kName, routes, Kind::routes).copies);
  return append(op::Combine{}, {copies, routes}, {.width = type.width, .rows = type.rows});
}

Value GraphBuilder::gather_columns(Value own_columns, op::GatherColumns op) {
  ValueType type = typed(op::GatherColumns::kName, own_columns);
  type.width = std::accumulate(op.widths.begin(), op.widths.end(), 0);
  return append(std::move(op), {own_columns}, type);
}

Value GraphBuilder::gather_embeddings(Value own_rows, op::GatherEmbeddings op) {
  return append(std::move(op), {own_rows}, typed(op::GatherEmbeddings::kName, own_rows));
}

Value GraphBuilder::round_rows(Value x, InputQuantization rounding) {
  return append(op::RoundRows{rounding}, {x},
                {.kind = Kind::codes, .width = typed(op::RoundRows::kName, x).width});
}

GraphBuilder::Received GraphBuilder::send_to_experts(Value x, Value routes, Range own_experts) {
  const int top_k = typed(op::SendToExperts::kName, routes, Kind::routes).copies;
  const Value rows = append(op::SendToExperts{.own_experts = own_experts}, {x, routes},
                            {.kind = graph_.type(x).kind, .width = width(x), .rows = Rows::received});
  const Value own_routes = graph_.add_value({.kind = Kind::routes,
                                             .width = own_experts.size(),
                                             .copies = std::min(top_k, own_experts.size()),
                                             .rows = Rows::received});
  graph_.nodes.back().outputs.push_back(own_routes);
  return {rows, own_routes};
}

Value GraphBuilder::collect_from_experts(Value sums) {
  return append(op::CollectFromExperts{}, {sums},
                {.width = typed(op::CollectFromExperts::kName, sums).width});
}

Graph GraphBuilder::finish(std::vector<Value> results) && {
  for (const Value result : results) typed("result", result);
  graph_.results = std::move(results);
  return std::move(graph_);
}

Value GraphBuilder::append(Op op, std::vector<Value> inputs, const ValueType& output) {
  const Value value = graph_.add_value(output);
  graph_.nodes.push_back({std::move(op), std::move(inputs), {value}});
  return value;
}

ValueType GraphBuilder::typed(const char* op, Value value, Kind kind) const {
  const ValueType& type = graph_.type(value);
  if (type.kind != kind) throw Error("{}: value {} is of the wrong kind", op, static_cast<int>(value));
  return type;
}

}  // namespace moraine
