#include "device/cuda/gpu.h"
#include "engine/ranks/gpu_draws.h"
#include "engine/ranks/processor.h"

namespace moraine {
namespace {

class GpuProcessor final : public Processor {
 public:
  explicit GpuProcessor(const Setting& setting)
      : options_(setting.options),
        ranks_(setting.ranks),
        gpu_(cuda::open_gpu({.index = setting.local_index,
                             .exact = options_.dtype == "float32",
                             .profile = options_.profile,
                             .ranks = ranks_},
                            setting.pool)) {}

  std::string name() const override { return gpu_->name(); }

  CacheRoom room_for(const Model& model) const override { return cache_room(model, options_, *gpu_); }

  void load(const std::function<void(Device&)>& load_programs) override {
    try {
      load_programs(*gpu_);
    } catch (const std::exception& error) {
      // GPUs capture their graphs together, so the others would wait for this one.
      if (ranks_ != nullptr) {
        ranks_->communicator.fail(fmt::format("rank {}: {}", ranks_->rank(), error.what()));
      }
      throw;
    }
  }

  void start(Plan& plan, Step step, std::span<const int> hidden_rows,
             std::span<const Question> questions) override {
    draws_.clear();
    for (int row = 0; row < std::ssize(questions); ++row) {
      const std::optional<Draw>& draw = questions[row].draw;
      if (draw && gpu_can_draw(*draw)) draws_.push_back(gpu_draw(*draw, row));
    }
    gpu_->start(plan, step, hidden_rows, draws_);
  }

  // Logits that are not finite are left to the sampler, which says what is wrong.
  void finish(std::span<Answer> answers) override {
    const std::span<const Token> drawn = gpu_->finish();
    for (size_t i = 0; i < drawn.size(); ++i) {
      if (drawn[i] >= 0) answers[draws_[i].row].drawn = drawn[i];
    }
  }

  ResultRows logits(std::span<const int> rows) override { return gpu_->fetch_logits(rows); }

 private:
  const EngineOptions& options_;
  const Ranks* ranks_;
  std::unique_ptr<cuda::Gpu> gpu_;
  std::vector<cuda::DrawRequest> draws_;
};

}  // namespace

std::unique_ptr<Processor> make_gpu_processor(const Processor::Setting& setting) {
  return std::make_unique<GpuProcessor>(setting);
}

}  // namespace moraine
