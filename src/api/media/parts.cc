#include "api/media/parts.h"

#include <algorithm>
#include <array>

#include "api/reply.h"
#include "base/json.h"

namespace moraine {
namespace {

constexpr auto kOtherMedia = std::to_array<std::string_view>(
    {"image", "image_embeds", "video_url", "video", "audio_url", "input_audio", "audio", "file"});

// vLLM lets the key of the medium stand for the type.
std::string_view type_of_part(const Json& part) {
  if (const auto type = part.find("type"); type != part.end() && type->is_string()) {
    return type->get_ref<const std::string&>();
  }
  const auto* other =
      std::ranges::find_if(kOtherMedia, [&](std::string_view key) { return part.contains(key); });
  if (other != kOtherMedia.end()) return *other;
  return part.contains("image_url") ? "image_url" : "";
}

// Null unless it is a string.
const std::string* url_of_part(const Json& part) {
  const auto image = part.find("image_url");
  if (image == part.end()) return nullptr;
  return (image->contains("url") ? image->at("url") : *image).get_ptr<const std::string*>();
}

// The other levels ask for all that the model takes.
bool is_low_detail(const Json& part, const ImagePart& place) {
  const Json& holder = part.at("image_url").contains("detail") ? part.at("image_url") : part;
  const auto detail = holder.find("detail");
  if (detail == holder.end() || detail->is_null()) return false;
  if (*detail != "low" && *detail != "auto" && *detail != "high" && *detail != "original") {
    place.reject(fmt::format(R"("detail" must be "low", "high", "original" or "auto", not {:.100})",
                             to_text(*detail)));
  }
  return *detail == "low";
}

}  // namespace

void ImagePart::reject(std::string_view complaint) const {
  throw RequestError({
      .message = fmt::format("\"messages\"[{}].content[{}]: {}", message, index, complaint),
      .param = "messages",
  });
}

std::string note_on_unread(std::string_view thing) {
  return fmt::format("[{} was here, which you cannot read.]", thing);
}

Json with_notes_on_unread_parts(Json messages, bool reads_images) {
  for (Json& message : messages) {
    if (!message.contains("content") || !message["content"].is_array()) continue;
    if (&message == &messages.back() && message.contains("role") && message["role"] == "user") break;
    for (Json& part : message["content"]) {
      const std::string_view type = type_of_part(part);
      const bool is_image = type == "image_url" || type == "input_image";
      if (is_image ? reads_images : std::ranges::count(kOtherMedia, type) == 0) continue;
      part = {{"type", "text"}, {"text", note_on_unread(is_image ? "An image" : "An attachment")}};
    }
  }
  return messages;
}

std::vector<ImagePart> find_image_parts(const Json& messages) {
  std::vector<ImagePart> images;
  for (size_t message = 0; message < messages.size(); ++message) {
    const auto content = messages[message].find("content");
    if (content == messages[message].end() || !content->is_array()) continue;
    for (size_t index = 0; index < content->size(); ++index) {
      const Json& part = (*content)[index];
      const std::string_view type = type_of_part(part);
      const ImagePart place{message, index};
      if (std::ranges::count(kOtherMedia, type) > 0) {
        place.reject(
            fmt::format(R"(parts of type "{}" are not supported, only "text" and "image_url")", type));
      }
      if (type != "image_url" && type != "input_image") continue;
      const std::string* url = url_of_part(part);
      if (url == nullptr) place.reject(R"(an image needs "image_url": {"url": "..."})");
      images.push_back({message, index, *url, is_low_detail(part, place)});
    }
  }
  return images;
}

bool has_image_parts(const Json& request) {
  if (!request.is_structured()) return false;
  const std::string_view type = request.is_object() ? type_of_part(request) : "";
  return type == "image_url" || type == "input_image" || type == "image" || type == "computer_screenshot" ||
         std::any_of(request.begin(), request.end(), has_image_parts);
}

}  // namespace moraine
