#include "engine/ranks/follower.h"

#include <array>
#include <filesystem>

#include "engine/open_model.h"
#include "engine/ranks/worker.h"

namespace moraine {
namespace {

// Another machine may have no such folder, and then downloads the commit that a snapshot is named after.
Checkpoint find_checkpoint(const OpenOrder& order) {
  const CheckpointParts parts{.tokenizer = false, .weights = !order.options.dummy_weights};
  const std::filesystem::path folder = order.folder;
  return is_directory(folder) ? open_checkpoint(folder, parts)
                              : open_checkpoint(order.name, parts, folder.filename(), order.download_dir);
}

class Follower {
 public:
  explicit Follower(World& world) : world_(world) {}

  // A step that fails leaves other ranks waiting in an exchange, so only a failed start can be reported.
  Report carry_out(const Order& order) {
    std::unique_ptr<Worker>& worker = workers_[order.model];
    if (const auto* step = std::get_if<StepOrder>(&order.task)) {
      worker->start(*step);
      return worker->finish(*step);
    }
    try {
      if (const auto* open = std::get_if<OpenOrder>(&order.task)) {
        Model shard = runnable_model(find_checkpoint(*open), open->options, world_.communicator().rank());
        worker = std::make_unique<Worker>(std::move(shard), *open, &world_);
        return worker->describe();
      }
      worker->load(std::get<LoadOrder>(order.task));
      return {};
    } catch (const std::exception& error) {
      return {.error = error.what()};
    }
  }

 private:
  World& world_;
  std::map<int, std::unique_ptr<Worker>> workers_;
};

}  // namespace

void follow_orders(World& world) {
  constexpr std::array kFront = {0};
  Communicator& communicator = world.communicator();
  Follower follower(world);
  std::vector<std::byte> message;
  Order order;
  try {
    while (true) {
      // An idle server may be so for ever; the front's heartbeats are this wait's deadline.
      communicator.receive_message(0, message, std::chrono::milliseconds::max());
      if (message.empty()) return;
      decode(message, order);
      encode(follower.carry_out(order), message);
      communicator.send_message(kFront, message);
    }
  } catch (const std::exception& error) {
    communicator.fail(fmt::format("rank {} failed: {}", communicator.rank(), error.what()));
    throw;
  }
}

}  // namespace moraine
