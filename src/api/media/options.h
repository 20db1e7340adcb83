#pragma once

#include <chrono>
#include <filesystem>
#include <string>
#include <vector>

#include "image/settings.h"

namespace moraine {

// The flags about images.
struct MediaOptions {
  bool language_model_only = false;
  int max_images = 64;     // --limit-mm-per-prompt
  PixelRange pixel_range;  // --mm-processor-kwargs

  // Where URLs may point, beside data: ones.
  std::vector<std::string> allowed_domains;
  std::filesystem::path allowed_folder;  // absolute and free of symbolic links; empty allows none

  std::chrono::milliseconds fetch_timeout{20'000};  // for all the images of a request
};

}  // namespace moraine
