// Times a vision encoder with made-up weights on one image, and prints a line of JSON.
// bench/encoder.py starts it:  encoder_bench FOLDER PATCH_ROWS PATCH_COLUMNS THREADS DTYPE
#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <random>

#include "checkpoint/checkpoint.h"
#include "device/table/devices.h"
#include "engine/open_model.h"
#include "models/image_encoder.h"

namespace moraine {
namespace {

void run(const std::vector<std::string>& arguments) {
  if (arguments.size() != 5) {
    throw Error("usage: encoder_bench FOLDER PATCH_ROWS PATCH_COLUMNS THREADS DTYPE");
  }
  const Checkpoint checkpoint = open_checkpoint(arguments[0]);
  const int rows = std::stoi(arguments[1]);
  const int columns = std::stoi(arguments[2]);
  ThreadPool pool(std::stoi(arguments[3]));
  const EngineOptions options{.device = {.profile = true},
                              .model = {.dtype = arguments[4], .dummy_weights = true}};
  const Model model = runnable_model(checkpoint, options);
  const std::unique_ptr<Device> device = find_device(options.device.name).open({pool, options.device});
  ImageEncoder encoder(*device, model.encoder.value(), rows * columns);

  std::mt19937 random(0);
  std::vector<float> patches(int64_t{rows} * columns * model.encoder->patch_values());
  std::ranges::generate(patches, [&] { return std::uniform_real_distribution<float>(-1, 1)(random); });
  const auto began = std::chrono::steady_clock::now();
  encoder.encode(patches, rows, columns);
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - began;

  fmt::print(R"({{"seconds": {:.3f})", seconds.count());
  for (const auto& [op, spent] : encoder.program().counters().op_seconds) {
    fmt::print(R"(, "{}": {:.3f})", op, spent);
  }
  fmt::print("}}\n");
}

}  // namespace
}  // namespace moraine

int main(int argc, char** argv) {
  try {
    moraine::run({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
