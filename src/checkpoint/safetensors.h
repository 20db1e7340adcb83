#pragma once

#include <filesystem>
#include <vector>

#include "checkpoint/tensor.h"

namespace moraine {

// The tensors that a file's header lists. Each is known to lie whole inside the file, apart from the others.
std::vector<Tensor> read_safetensors(const std::filesystem::path& path);

}  // namespace moraine
