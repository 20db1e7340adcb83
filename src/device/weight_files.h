#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/file.h"
#include "graph/graph.h"

// Packed weights in files, for a device that computes in the host's memory. The device decides what is in a
// file, and the engine where it lies and whether an earlier one will do.
namespace moraine {

enum class WeightUse {
  dense,   // a step reads all of it
  expert,  // all of it, if a token is routed there
  table,   // a row for each token
};

// For each matrix of a lowered graph.
std::vector<WeightUse> weight_uses(const Graph& graph);

// Without what is borrowed.
struct WeightSizes {
  int64_t dense = 0;
  int64_t experts = 0;
  int64_t tables = 0;

  WeightSizes& add(const Graph& graph);
  int64_t read_whole() const { return dense + experts; }
  int64_t total() const { return dense + experts + tables; }
};

// How much of mapped weights memory has room for. Each graph of a model gets the same shares.
struct Residency {
  // Whether there is room for all but the tables. If not, the dense weights come first.
  bool is_whole = true;
  double expert_share = 1;

  // What may be in the process's own memory: of all but the tables if there is room, or else of the dense
  // weights.
  double own_share = 1;
};

// All that decides the values of a rank's matrices.
struct WeightSource {
  std::filesystem::path origin;  // its folder or its first file, which stays when the model changes
  std::vector<std::shared_ptr<const File>> files;
  std::string config;
  std::string settings;  // recipe and shard
};

// A file that has not been written yet.
struct PackedWeights {
  static constexpr int64_t kWindowBytes = 4 << 20;

  // Takes each window once, from any thread. Only the last may be short.
  using Sink = std::function<void(int64_t offset, std::span<const std::byte> window)>;

  std::string layout;  // with the source, all that decides the bytes
  int64_t least_bytes = 0;
  std::function<void(const Sink&)> write;
};

class WeightFiles {
 public:
  virtual ~WeightFiles() = default;

  // A whole file of these weights, written now or earlier. Throws an Error, with the way out.
  virtual std::unique_ptr<const File> open(const PackedWeights& weights) = 0;
};

}  // namespace moraine
