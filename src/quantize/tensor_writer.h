#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/tensor.h"

namespace moraine {

// Consecutive rows of a tensor.
struct TensorPiece {
  std::string name;
  DType dtype = DType::f32;
  TensorShape shape;  // of the whole tensor
  int first_row = 0;
  std::vector<std::byte> bytes;
};

// Creates a file, or throws an Error that names it.
void write_text(const std::filesystem::path& path, std::string_view text);

// Safetensors files that are laid out first and then filled in any order, so that no tensor need be whole
// in memory: `stem`.safetensors, or shards and their index.
class TensorWriter {
 public:
  // `tensors` has a piece of each, for its name, type and shape.
  TensorWriter(const std::filesystem::path& folder, std::string_view stem,
               std::span<const TensorPiece> tensors, int64_t max_shard_bytes);

  int64_t total_bytes() const { return total_bytes_; }

  // From any thread.
  void write(const TensorPiece& piece) const;

 private:
  struct Place {
    std::filesystem::path file;
    int64_t offset = 0;
    int64_t row_bytes = 0;
  };

  void lay_out(const std::filesystem::path& file, std::vector<Tensor> tensors);

  std::map<std::string, Place> places_;
  int64_t total_bytes_ = 0;
};

}  // namespace moraine
