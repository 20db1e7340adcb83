#include "quantize/calibration.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "base/error.h"
#include "base/progress.h"
#include "graph/lone_capacity.h"
#include "graph/producer.h"

namespace moraine {
namespace {

constexpr size_t kNumTextWindows = 16;
constexpr size_t kNumRandomWindows = 4;
constexpr const char* kResidual = "residual";

Value residual_at(const Node& norm) { return norm.outputs[1]; }
std::string result_name(Value observed) { return std::to_string(static_cast<int>(observed)); }

// The ops from one norm of the residual stream to the next, as a graph. It takes the stream as its input, and
// its results are the observed values and then the new stream.
class Section {
 public:
  // The section without an `opening` norm starts from the tokens.
  Section(const Graph& whole, std::optional<int> opening, int closing) : whole_(whole) {
    graph_.inputs = whole.inputs;
    if (opening) {
      const Node& norm = whole.nodes[*opening];
      graph_.inputs.push_back({kResidual, whole.type(residual_at(norm)).width});
      append({op::Input{graph_.find_input(kResidual)}, {}, {residual_at(norm)}});
      append({norm.op, {residual_at(norm)}, {norm.outputs[0]}});
    }
    for (int node = opening ? *opening + 1 : 0; node <= closing; ++node) append(whole.nodes[node]);
    for (const auto& [value, layer] : observed_) {
      graph_.results.push_back({result_name(value), own(value), true});
    }
    graph_.results.push_back({kResidual, own(residual_at(whole.nodes[closing])), true});
  }

  const Graph& graph() const { return graph_; }

  // Values of the whole graph, each with the name of a layer that reads it.
  const std::map<Value, std::string>& observed() const { return observed_; }

 private:
  void append(Node node) {
    const std::span matrices = matrices_multiplied(node.op);
    if (!matrices.empty() && !is_inside_experts(node) && !std::holds_alternative<op::HeadLinear>(node.op)) {
      observed_.try_emplace(node.inputs[0], whole_.matrices[matrices[0]].name);
    }
    for (Value& input : node.inputs) input = own(input);
    for (Value& output : node.outputs) output = values_[output] = graph_.add_value(whole_.type(output));
    for (MatrixId& id : matrices_read(node.op)) {
      graph_.matrices.push_back(whole_.matrices[id]);
      id = static_cast<MatrixId>(graph_.matrices.size()) - 1;
    }
    std::visit([this](auto& op) { adopt_cache(op); }, node.op);
    graph_.nodes.push_back(std::move(node));
  }

  // Past their first layer, experts have channels of their own, which few tokens may reach.
  bool is_inside_experts(const Node& node) const {
    return std::holds_alternative<op::GroupedLinear>(node.op) &&
           !std::holds_alternative<op::AddNorm>(whole_.nodes[producer_of(whole_, node.inputs[0])].op);
  }

  // What is made once for all layers, such as the rotary angles, is made again.
  Value own(Value value) {
    if (!values_.contains(value)) append(whole_.nodes[producer_of(whole_, value)]);
    return values_.at(value);
  }

  template <typename AnyOp>
  void adopt_cache(AnyOp& op) {
    if constexpr (requires { op.cache; }) {
      const auto [entry, is_new] = caches_.try_emplace(op.cache, graph_.caches.size());
      if (is_new) graph_.caches.push_back(whole_.caches[op.cache]);
      op.cache = entry->second;
    }
  }

  const Graph& whole_;
  Graph graph_;
  std::map<Value, Value> values_;
  std::map<CacheId, CacheId> caches_;
  std::map<Value, std::string> observed_;
};

void observe(std::span<const float> row, float share, ChannelStatistics& channels) {
  for (auto* column : {&channels.lowest, &channels.highest, &channels.mean_square}) {
    column->resize(row.size());
  }
  for (size_t k = 0; k < row.size(); ++k) {
    channels.lowest[k] = std::min(channels.lowest[k], row[k]);
    channels.highest[k] = std::max(channels.highest[k], row[k]);
    channels.mean_square[k] += row[k] * row[k] * share;
  }
}

// Takes every window through a model, one section after another.
class Observer {
 public:
  Observer(const Windows& windows, Device& device)
      : windows_(windows), device_(device), streams_(windows.size()) {
    for (const std::vector<Token>& window : windows) num_tokens_ += static_cast<int>(window.size());
  }

  void run(const Section& section, const std::function<void()>& on_step) {
    const Capacity capacity = lone_capacity(section.graph(), longest(windows_));
    const std::unique_ptr<Program> program = device_.load(section.graph(), capacity, nullptr);
    for (size_t window = 0; window < windows_.size(); ++window) {
      on_step();
      const Step step = lone_step(capacity, windows_[window], {0, static_cast<int>(windows_[window].size())});
      std::vector<Binding> inputs;
      if (const std::vector<float>& stream = streams_[window]; !stream.empty()) {
        inputs.push_back({kResidual, RowsView::of(stream, section.graph().inputs.back().width)});
      }
      program->eager().run(step, inputs);
      take(section, program->eager(), step.num_tokens(), streams_[window]);
    }
    for (const auto& [value, layer] : section.observed()) {
      if (!std::ranges::all_of(statistics_[value].mean_square, [](float x) { return std::isfinite(x); })) {
        throw Error("the inputs of {} are not finite: a weight before it is damaged; get the model again",
                    layer);
      }
    }
  }

  const Statistics& statistics() const { return statistics_; }

 private:
  void take(const Section& section, Plan& plan, int num_rows, std::vector<float>& stream) {
    for (const auto& [value, layer] : section.observed()) {
      const ResultRows rows = plan.fetch_all(result_name(value));
      for (int row = 0; row < num_rows; ++row) observe(rows[row], 1.0F / num_tokens_, statistics_[value]);
    }
    const ResultRows rows = plan.fetch_all(kResidual);
    stream.clear();
    for (int row = 0; row < num_rows; ++row) stream.insert(stream.end(), rows[row].begin(), rows[row].end());
  }

  const Windows& windows_;
  Device& device_;
  int num_tokens_ = 0;
  std::vector<std::vector<float>> streams_;  // the residual stream of each window, [tokens, hidden]
  Statistics statistics_;
};

}  // namespace

Statistics observe_inputs(const Graph& graph, const Windows& windows, Device& device,
                          const std::function<void()>& on_step) {
  Progress progress("calibrating", std::ranges::count_if(graph.nodes, closes_block));
  Observer observer(windows, device);
  std::optional<int> opening;
  for (int node = 0; node < std::ssize(graph.nodes); ++node) {
    if (!closes_block(graph.nodes[node])) continue;
    observer.run(Section(graph, opening, node), on_step);
    opening = node;
    progress.advance();
  }
  return observer.statistics();
}

Windows sample_windows(Windows text) {
  const size_t count = std::min(text.size(), kNumTextWindows);
  Windows sample;
  for (size_t i = 0; i < count; ++i) sample.push_back(std::move(text[i * text.size() / count]));
  return sample;
}

// A token's chance falls as one over its id, much as in real text.
Windows random_windows(int vocab_size) {
  std::mt19937 random;
  Windows windows(kNumRandomWindows, std::vector<Token>(kCalibrationLength));
  for (std::vector<Token>& window : windows) {
    for (Token& token : window) {
      token = static_cast<Token>(std::pow(vocab_size, random() * 0x1p-32)) % vocab_size;
    }
  }
  return windows;
}

}  // namespace moraine
