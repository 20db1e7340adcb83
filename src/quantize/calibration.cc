#include "quantize/calibration.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "base/error.h"
#include "base/progress.h"
#include "graph/lone_capacity.h"
#include "quantize/sections.h"

namespace moraine {
namespace {

constexpr size_t kNumTextWindows = 16;
constexpr size_t kNumRandomWindows = 4;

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
  Observer(const Windows& windows, Device& device, const std::set<Value>& observed)
      : windows_(windows), device_(device), observed_(observed), carried_(windows.size()) {
    for (const std::vector<Token>& window : windows) num_tokens_ += static_cast<int>(window.size());
  }

  void run(const Section& section, const std::function<void()>& on_step) {
    const Capacity capacity = lone_capacity(section.graph, longest(windows_));
    const std::unique_ptr<Program> program = device_.load(section.graph, capacity, nullptr);
    for (size_t window = 0; window < windows_.size(); ++window) {
      on_step();
      const Step step = lone_step(capacity, windows_[window], {0, static_cast<int>(windows_[window].size())});
      const std::vector<float> rows = side_by_side(section.carried, carried_[window], step.num_tokens());
      std::vector<Binding> inputs;
      if (!rows.empty()) {
        inputs.push_back({Section::kCarried, RowsView::of(rows, section.graph.inputs.back().width)});
      }
      program->eager().run(step, inputs);
      take(section, program->eager(), step.num_tokens(), carried_[window]);
    }
  }

  const Statistics& statistics() const { return statistics_; }

 private:
  using Carried = std::map<Value, std::vector<float>>;  // each [tokens, width]

  static std::vector<float> side_by_side(const std::vector<Value>& values, const Carried& carried,
                                         int num_rows) {
    std::vector<float> rows;
    for (int row = 0; row < num_rows; ++row) {
      for (const Value value : values) {
        const std::vector<float>& all = carried.at(value);
        const int64_t width = std::ssize(all) / num_rows;
        rows.insert(rows.end(), all.begin() + row * width, all.begin() + (row + 1) * width);
      }
    }
    return rows;
  }

  void take(const Section& section, Plan& plan, int num_rows, Carried& carried) {
    std::erase_if(carried, [&](const auto& entry) { return !section.left.contains(entry.first); });
    for (const Value value : section.results) {
      const ResultRows rows = plan.fetch_all(Section::result_name(value));
      for (int row = 0; row < num_rows; ++row) {
        if (observed_.contains(value)) observe(rows[row], 1.0F / num_tokens_, statistics_[value]);
        if (section.left.contains(value)) {
          carried[value].insert(carried[value].end(), rows[row].begin(), rows[row].end());
        }
      }
    }
  }

  const Windows& windows_;
  Device& device_;
  const std::set<Value>& observed_;
  int num_tokens_ = 0;
  std::vector<Carried> carried_;  // by window
  Statistics statistics_;
};

}  // namespace

Statistics observe_inputs(const SourceModel& source, const Windows& windows, Device& device,
                          const std::function<void()>& on_step) {
  std::set<Value> observed;
  std::map<Value, std::string_view> readers;
  for (const auto& [name, layer] : source.layers) {
    // Past their first layer, experts have channels of their own, which few tokens may reach.
    if (!layer.can_be_quantized() || !layer.input || layer.role == MatrixRole::expert_output) continue;
    observed.insert(*layer.input);
    readers[*layer.input] = name;
  }
  const std::vector<Section> sections = cut_into_sections(source.model.graph, observed);
  Progress progress("calibrating", std::ssize(sections));
  Observer observer(windows, device, observed);
  for (const Section& section : sections) {
    observer.run(section, on_step);
    for (const Value value : section.results) {
      const auto is_finite = [](float x) { return std::isfinite(x); };
      if (observed.contains(value) &&
          !std::ranges::all_of(observer.statistics().at(value).mean_square, is_finite)) {
        throw Error("the inputs of {} are not finite: a weight before it is damaged; get the model again",
                    readers.at(value));
      }
    }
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
