#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"

namespace moraine::gguf {

// A tensor that has not been read. Its matrix has the name that the file gives it.
struct Weight {
  Matrix matrix;
  std::string file;
  int num_experts = 0;                                  // whose rows follow each other, if it is a stack
  std::function<std::vector<int64_t>()> read_integers;  // in place of the matrix's reader
};

// A model's GGUF files, with what llama.cpp's converter did to the tensors undone.
struct Model {
  std::vector<std::filesystem::path> parts;
  std::filesystem::path mmproj;                    // empty if there is none
  std::vector<std::shared_ptr<const File>> files;  // all of those, as they were opened
  bool takes_mmproj = false;
  std::optional<Config> image_processor;

  // By transformers' names. A stack is named as one of its experts, but without the number.
  std::map<std::string, Weight> weights;
  std::map<std::string, std::string> stored_names;  // of what `weights` could have, without ".weight"
  std::vector<Weight> unknown_weights;
};

// Reads the headers. Without word of an `mmproj` file, it takes the one beside the model that belongs to it.
// An empty path asks for none.
Checkpoint open_checkpoint(const std::filesystem::path& any_part,
                           const std::optional<std::filesystem::path>& mmproj);

std::unique_ptr<Weights> open_weights(std::shared_ptr<const Model> model);

}  // namespace moraine::gguf
