#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <string>

namespace moraine::hub {

struct Settings {
  std::string endpoint;
  std::filesystem::path cache;
  std::string token;  // empty for none
  bool is_offline = false;
  bool uses_symlinks = true;
  std::string ca_file;  // either of these stands in for the system's certificates
  std::string ca_folder;
  std::chrono::seconds etag_timeout{20};   // for a file's description
  std::chrono::seconds stall_timeout{20};  // for anything else

  int max_attempts = 4;  // unless the hub asks for patience
  std::chrono::milliseconds first_retry_delay{500};
  std::chrono::seconds max_wait{600};          // for one request; the hub counts them over five minutes
  int64_t max_range_bytes = int64_t{8} << 30;  // its store sends no more than 50 GB in one reply

  // From the variables that huggingface_hub reads, as it reads them.
  static Settings from_environment();
};

}  // namespace moraine::hub
