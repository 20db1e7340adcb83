#include "engine/execution/worker_loop.h"

#include <filesystem>

#include "checkpoint/overrides.h"
#include "comm/outbox.h"
#include "engine/execution/checkpoint_sample.h"
#include "engine/execution/worker.h"
#include "engine/open_model.h"

namespace moraine {
namespace {

// A snapshot in the hub's cache is named after its commit.
std::string commit_of(std::filesystem::path path) {
  while (path.has_relative_path() && path.parent_path().filename() != "snapshots") path = path.parent_path();
  return path.filename();
}

// Another machine may not have the files, and then downloads them.
Checkpoint find_checkpoint(const OpenModel& open) {
  const CheckpointParts parts{.tokenizer = false, .weights = !open.options.model.dummy_weights};
  if (std::filesystem::exists(open.folder)) {
    return open_checkpoint(open.folder, parts, "main", {}, open.mmproj);
  }
  const bool finds_own_mmproj = !open.mmproj.empty() && !std::filesystem::exists(open.mmproj);
  return open_checkpoint(open.name, parts, commit_of(open.folder), open.download_dir,
                         finds_own_mmproj ? std::nullopt : std::optional(open.mmproj));
}

// A pass or an encoder that fails leaves other ranks waiting in an exchange, so only other failures can be
// reported.
WorkerOutput answer(const WorkerCall& call, std::unique_ptr<Worker>& worker, World& world) {
  if (const auto* input = std::get_if<WorkerInput>(&call.task)) {
    worker->start(*input);
    return {.pass = worker->finish(*input)};
  }
  if (std::holds_alternative<EncodePart>(call.task)) return worker->execute(call);
  try {
    if (const auto* open = std::get_if<OpenModel>(&call.task)) {
      Checkpoint checkpoint = find_checkpoint(*open);
      if (sample_checkpoint(checkpoint, open->options.model) != open->checkpoint_sample) {
        throw Error("{}{} differs from the model of rank 0; put the same files on every machine",
                    checkpoint.folder.string(),
                    open->options.model.lora_modules.empty() ? "" : ", or an adapter,");
      }
      override_config(checkpoint, open->overrides);
      Model shard = runnable_model(checkpoint, open->options, world.communicator().rank());
      worker = std::make_unique<Worker>(std::move(shard), *open, &world);
    }
    return worker->execute(call);
  } catch (const std::exception& error) {
    return {.error = error.what()};
  }
}

}  // namespace

void run_workers(World& world) {
  Communicator& communicator = world.communicator();
  std::map<int, std::unique_ptr<Worker>> workers;  // by model
  std::vector<std::byte> message;
  WorkerCall call;
  Outbox reply(communicator, 0, Channel::calls);  // which rank 0 may take only after its next call
  try {
    while (true) {
      // An idle server may be so for ever; the heartbeats of rank 0 are this wait's deadline.
      communicator.receive_message(0, message, std::chrono::milliseconds::max());
      reply.flush();
      if (message.empty()) return;
      decode(message, call);
      encode(answer(call, workers[call.model], world), reply.bytes());
      reply.post();
    }
  } catch (const std::exception& error) {
    communicator.fail(fmt::format("rank {} failed: {}", communicator.rank(), error.what()));
    throw;
  }
}

}  // namespace moraine
