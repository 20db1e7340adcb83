#pragma once

#include <chrono>
#include <filesystem>
#include <string>

namespace moraine::hub {

struct Settings {
  std::string endpoint;
  std::filesystem::path cache;
  std::string token;  // empty for none
  bool is_offline = false;
  std::chrono::milliseconds first_retry_delay{500};
  std::chrono::seconds stall_timeout{20};

  // From the HF_* variables, as huggingface_hub reads them.
  static Settings from_environment();
};

}  // namespace moraine::hub
