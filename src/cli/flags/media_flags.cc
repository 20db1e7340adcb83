#include "cli/flags/media_flags.h"

#include <algorithm>
#include <sstream>

#include "base/json.h"
#include "cli/parsing/flag_values.h"

namespace moraine::cli {
namespace {

constexpr const char* kLimitFlag = "--limit-mm-per-prompt";

void set_limit(CommandLine& line, const std::string& medium, const std::string& count,
               MediaOptions& options) {
  if (medium != "image" && medium != "video" && medium != "audio") {
    throw UsageError("expected image, video or audio, not \"{}\"", medium);
  }
  const int limit = parse_integer(count, 0);
  if (medium == "image") {
    options.max_images = limit;
  } else if (limit > 0) {
    line.ignore(fmt::format("{}.{}", kLimitFlag, medium));
  }
}

// vLLM has had four forms: image=2,video=0; {"image": 2}; {"image": {"count": 2}}; and a flag for each key.
void add_limit_flags(CommandLine& line, MediaOptions& options) {
  const CommandLine::Setter read_object = json_reader([&line, &options](const Config& limits) {
    for (const auto& [medium, limit] : limits.json().items()) {
      if (limit.is_object() && !limit.contains("count")) continue;
      set_limit(line, medium, to_text(limit.is_object() ? limit["count"] : limit), options);
    }
  });
  line.json(kLimitFlag, fmt::format(R"(Images in a request ({{"image": {}}}))", options.max_images),
            [&line, &options, read_object](const std::string& text) {
              if (text.find('=') == std::string::npos) return read_object(text);
              std::istringstream pairs(text);
              for (std::string medium, count;
                   std::getline(pairs >> std::ws, medium, '=') && std::getline(pairs, count, ',');) {
                set_limit(line, medium, count, options);
              }
            });
}

// Anything more than a host would match no URL, and leave the operator wondering why.
std::string parse_host(const std::string& text) {
  if (std::ranges::count(text, ':') > 1 && text.find_first_of("/[") == std::string::npos) {
    return fmt::format("[{}]", text);  // IPv6, as a URL has it
  }
  if (text.empty() || text.find_first_of("/:*, ") != std::string::npos) {
    throw UsageError("expected whole host names with spaces between them, not \"{}\"", text);
  }
  return text;
}

std::filesystem::path parse_folder(const std::string& text) {
  if (text.empty()) return {};
  std::error_code absent;
  std::filesystem::path folder = std::filesystem::canonical(text, absent);
  if (!is_directory(folder, absent)) throw UsageError("{} is not a folder", text);
  return folder;
}

}  // namespace

void add_media_flags(CommandLine& line, MediaOptions& options) {
  line.section("Images");
  line.add("--language-model-only", "Refuse all images", options.language_model_only);
  add_limit_flags(line, options);
  line.json("--mm-processor-kwargs", "min_pixels and max_pixels, in place of the model's",
            merging_json_reader([&line, &options](const Config& kwargs) {
              Json others = kwargs.json();
              // Gemma 4's, which reads no images here.
              if (others.erase("max_soft_tokens") > 0) line.ignore("--mm-processor-kwargs.max_soft_tokens");
              options.pixel_range = read_processor_kwargs(kwargs.with(std::move(others)));
            }));
  line.values("--allowed-media-domains", "HOST", "Hosts that images may be fetched from",
              [&options](const std::string& host) { options.allowed_domains.push_back(parse_host(host)); });
  line.value("--allowed-local-media-path", "FOLDER", "Where file: URLs may point",
             [&options](const std::string& folder) { options.allowed_folder = parse_folder(folder); });
}

}  // namespace moraine::cli
