#pragma once

#include <string>

namespace moraine {

// One of --lora-modules. Its lora_id is its place among them, from 1.
struct LoraModule {
  std::string name;
  std::string path;  // a folder, or a Hugging Face id
};

}  // namespace moraine
