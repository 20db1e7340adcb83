#include "device/cuda/host_layers.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "comm/communicator.h"

namespace moraine::cuda {
namespace {

static_assert(sizeof(Route) == sizeof(Choice) && offsetof(Route, weight) == offsetof(Choice, weight));

template <typename Work>
double seconds_of(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

Stage make_stage(const op::Experts& /*op*/, const Task& task, StageContext& context) {
  return context.host_layers->fork(task.outputs[0]);
}

HostLayers::HostLayers(const Context& context, const Graph& graph, const StageContext& trunk,
                       const Extent& most, const ExpertHost& host, const HostExpertOptions& options)
    : context_(context), choice_(options.streaming_tokens), branch_(context) {
  const std::vector<ExpertLayer> parts = host_layers(graph);
  experts_ = host.device.load_experts(cut_out(graph, parts), most.num_tokens);
  for (const ExpertLayer& part : parts) {
    const ValueType& routes = graph.type(part.routes);
    layers_.push_back({this, static_cast<int>(layers_.size()), part.sums, routes.rows, trunk.width(part.x),
                       routes.copies, trunk.at(part.x), trunk.at<Route>(part.routes), trunk.at(part.sums)});
    loads_.push_back({part.layer, 0, std::vector<int64_t>(routes.width)});
  }
  x_ = Memory::pinned(std::ranges::max(layers_, {}, &Layer::width).bytes(most.num_tokens),
                      "the experts' inputs");
  sums_ = Memory::pinned(x_.bytes(), "the experts' sums");
  const int top_k = std::ranges::max(layers_, {}, &Layer::top_k).top_k;
  routes_ = Memory::pinned(most.num_tokens * int64_t{sizeof(Route)} * top_k, "routes");
  if (host.copy_share > 0) make_room_for_copies(graph, trunk, most, host);
}

void HostLayers::make_room_for_copies(const Graph& graph, const StageContext& trunk, const Extent& most,
                                      const ExpertHost& host) {
  const int64_t whole = expert_bytes(graph, host_layers(graph));
  const int64_t bytes = std::llround(host.copy_share * static_cast<double>(whole));
  std::deque<ExpertProducts>& all = products_.emplace(context_, graph, trunk, most, host.pool).layers();
  const int64_t streamed = choice_.may_stream(most.num_tokens) ? ExpertStream::share_of(bytes, all) : 0;
  if (streamed > 0) stream_.emplace(context_, host, all, streamed);
  hot_.emplace(context_, host, all, bytes - streamed);
  for (Layer& layer : layers_) {
    layer.products = &all[layer.index];
    layer.hot = hot_->of(layer.products);
  }
}

Stage HostLayers::fork(Value sums) {
  return [this, &layer = *std::ranges::find(layers_, sums, &Layer::sums_value)](Extent& extent) {
    launch_fork(layer, extent);
  };
}

std::optional<Stage> HostLayers::join_before(const Task& task) {
  if (num_joined_ == layers_.size() ||
      std::ranges::count(task.inputs, layers_[num_joined_].sums_value) == 0) {
    return std::nullopt;
  }
  return [this, &layer = layers_[num_joined_++]](const Extent& extent) {
    if (!layer.is_forked) return;
    branch_.join();
    if (layer.hot != nullptr) layer.products->add_to_sums(extent);
  };
}

// The copies to the host come before the fork, as later tasks may take the places of x and routes.
void HostLayers::launch_fork(Layer& layer, Extent& extent) {
  const int num_tokens = extent.count(layer.rows);
  layer.is_forked = false;
  if (num_tokens == 0) return;
  context_.copy(routes_.data(), layer.routes, num_tokens * int64_t{sizeof(Route)} * layer.top_k,
                cudaMemcpyDeviceToHost);
  if (try_streaming(layer, extent)) return;
  context_.copy(x_.data(), layer.x, layer.bytes(num_tokens), cudaMemcpyDeviceToHost);
  branch_.fork();
  layer.is_forked = true;
  branch_.call(
      [](void* erased) {
        const Layer& called = *static_cast<Layer*>(erased);
        try {
          called.owner->run_on_host(called);
        } catch (...) {
          called.owner->failure_ = std::current_exception();
        }
      },
      &layer);
  branch_.upload(layer.sums, sums_.data(), layer.bytes(num_tokens));
  if (layer.hot != nullptr) layer.products->multiply(*layer.hot, extent);
}

void HostLayers::run_on_host(const Layer& layer) {
  const int num_tokens = live_.count(layer.rows);
  const std::span routes = count_routes(layer);
  add_to_totals(layer, counts_.num_on_host);
  for (Choice& route : routes) {
    if (layer.is_hot(route.expert)) route.expert = -1;
  }
  const auto num_floats = static_cast<size_t>(num_tokens) * layer.width;
  const double seconds = seconds_of([&] {
    experts_->run(layer.index, {x_.data<float>(), num_floats}, routes, {sums_.data<float>(), num_floats});
  });
  if (choice_.may_stream(num_tokens)) choice_.record(num_tokens, /*has_streamed=*/false, seconds);
}

// Only the experts that some token has chosen are read, so it waits for the routes.
bool HostLayers::try_streaming(const Layer& layer, Extent& extent) {
  const int num_tokens = extent.count(layer.rows);
  if (!extent.is_eager || !stream_ || !choice_.may_stream(num_tokens)) return false;
  sleep_until_idle();
  context_.wait();
  if (!choice_.streams(num_tokens)) return false;

  count_routes(layer);
  std::vector<int> cold;
  for (int expert = 0; expert < std::ssize(num_routes_); ++expert) {
    if (num_routes_[expert] > 0 && !layer.is_hot(expert)) cold.push_back(expert);
  }
  context_.fill(layer.sums, 0, layer.bytes(num_tokens));
  if (layer.hot != nullptr) {
    layer.products->multiply(*layer.hot, extent);
    layer.products->add_to_sums(extent);
  }
  try {
    const double seconds = seconds_of([&] { stream_->run(*layer.products, cold, extent); });
    choice_.record(num_tokens, /*has_streamed=*/true, seconds);
  } catch (const RankFailure&) {
    throw;
  } catch (const Error& error) {
    log_warning("no experts are streamed to the GPU from now on: {}", error.what());
    context_.wait();
    stream_.reset();
    return false;
  }
  add_to_totals(layer, counts_.num_streamed);
  return true;
}

std::span<Choice> HostLayers::count_routes(const Layer& layer) {
  const std::span routes(routes_.data<Choice>(), live_.count(layer.rows) * layer.top_k);
  num_routes_.assign(loads_[layer.index].num_tokens.size(), 0);
  for (const Choice& route : routes) ++num_routes_[route.expert];
  return routes;
}

void HostLayers::add_to_totals(const Layer& layer, int64_t& num_cold) {
  for (int expert = 0; const int count : num_routes_) {
    loads_[layer.index].num_tokens[expert] += count;
    (layer.is_hot(expert++) ? counts_.num_hot : num_cold) += count;
  }
  if (hot_) hot_->count(layer.products, num_routes_);
}

void HostLayers::begin_step(const Extent& live) {
  live_ = live;
  failure_ = nullptr;
  experts_->begin_step();
  if (hot_) counts_.num_moves += hot_->begin_step();
}

void HostLayers::end_step() {
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

}  // namespace moraine::cuda
