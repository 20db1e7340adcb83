#include "api/media/image_reader.h"

#include <algorithm>

#include "api/media/fetcher.h"
#include "api/request_limits.h"
#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "checkpoint/gguf/model.h"
#include "image/decode.h"

namespace moraine {
namespace {

// Makes an Error the fault of the part.
template <typename Work>
auto blaming(const ImagePart& part, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    part.reject(error.what());
  }
}

ImageSettings settings_of_part(const ImagePart& part, const ImageSettings& settings) {
  constexpr int kLowDetailPixels = 512 * 512;  // as OpenAI defines it
  if (!part.is_low_detail) return settings;
  return settings.with(
      {std::min(settings.min_pixels, kLowDetailPixels), std::min(settings.max_pixels, kLowDetailPixels)});
}

}  // namespace

void PromptDraft::cut_to(Range kept) {
  for (const ImageFile& file : files) {
    if (file.tokens.begin < kept.begin) kept.begin = std::max(kept.begin, file.tokens.end);
    if (file.tokens.end > kept.end) kept.end = std::min(kept.end, file.tokens.begin);
  }
  std::erase_if(files, [&](const ImageFile& file) { return overlap(file.tokens, kept).size() <= 0; });
  for (ImageFile& file : files) file.tokens = file.tokens + -kept.begin;
  tokens.resize(kept.end);
  tokens.erase(tokens.begin(), tokens.begin() + kept.begin);
}

ImageReader::ImageReader(const Checkpoint& checkpoint, MediaOptions options, bool has_encoder)
    : options_(std::move(options)),
      image_token_(checkpoint.config.find<int>("image_token_id")),
      video_token_(checkpoint.config.find<int>("video_token_id")) {
  if (options_.language_model_only) {
    refusal_ = "the model was started with --language-model-only";
  } else if (!has_encoder && checkpoint.gguf && checkpoint.gguf->takes_mmproj) {
    refusal_ = "the model has no encoder; put its mmproj file beside it, or name that with --mmproj";
  } else if (!has_encoder) {
    refusal_ = checkpoint.config.has("vision_config")
                   ? "moraine runs only the text side of this model; send text alone"
                   : "this is a text-only model";
  } else {
    try {
      image_token_ = checkpoint.config.get<int>("image_token_id");
      settings_ = read_image_settings(checkpoint).with(options_.pixel_range);
    } catch (const Error& error) {
      refusal_ = error.what();
      log_warning("Images will be refused: {}", refusal_);
    }
  }
}

void ImageReader::admit(const Fields& request, size_t num_images) const {
  if (!refusal_.empty()) request.reject("messages", "has an image (image_url), but " + refusal_);
  if (std::cmp_greater(num_images, options_.max_images)) {
    request.reject("messages",
                   fmt::format("has too many images: {}, where --limit-mm-per-prompt allows {} image(s)",
                               num_images, options_.max_images));
  }
}

void ImageReader::refuse_placeholders(const Fields& request, std::string_view key,
                                      std::span<const Token> tokens) const {
  for (const Token token : tokens) {
    if (!is_placeholder(token)) continue;
    request.reject(key, fmt::format("holds the {} placeholder token ({}), which may not be sent as an id; "
                                    "leave it out, and send images as image_url parts of a chat",
                                    token == image_token_ ? "image" : "video", token));
  }
}

PromptDraft ImageReader::draft(const Fields& request, std::span<const ImagePart> parts,
                               std::span<const Token> tokens) const {
  if (const auto num_shown = std::ranges::count(tokens, *image_token_); num_shown != std::ssize(parts)) {
    request.reject("messages", fmt::format("has {} image(s), but the chat template shows {}; put images in "
                                           "user messages",
                                           parts.size(), num_shown));
  }
  PromptDraft draft{.settings = settings_for(request)};
  MediaFetcher fetcher(options_);
  int64_t num_pixels = 0;
  for (const Token token : tokens) {
    if (token != image_token_) {
      draft.tokens.push_back(token);
      continue;
    }
    const ImagePart& part = parts[draft.files.size()];
    std::string bytes = blaming(part, [&] { return fetcher.fetch(part.url); });
    const PixelSize stored = blaming(part, [&] { return measure_image(bytes); });
    const PixelSize fitted =
        blaming(part, [&] { return settings_of_part(part, draft.settings).fit(stored); });
    num_pixels += std::max(stored.area(), fitted.area());
    if (num_pixels > kMaxRequestPixels) {
      part.reject(
          fmt::format("the images of a request may have {} pixels together; send fewer or smaller ones",
                      kMaxRequestPixels));
    }
    const int first_token = draft.tokens.size();
    draft.tokens.insert(draft.tokens.end(), draft.settings.num_tokens(fitted), token);
    draft.files.push_back({part, std::move(bytes), {first_token, static_cast<int>(draft.tokens.size())}});
  }
  return draft;
}

std::vector<PlacedImage> ImageReader::decode(const PromptDraft& draft) const {
  std::vector<PlacedImage> images;
  for (const PromptDraft::ImageFile& file : draft.files) {
    const std::scoped_lock turn(decoders_[next_decoder_++ % decoders_.size()]);
    Image image = blaming(file.part, [&] {
      return make_image(decode_image(file.bytes), settings_of_part(file.part, draft.settings));
    });
    images.push_back({file.tokens.begin, std::make_shared<const Image>(std::move(image))});
  }
  return images;
}

ImageSettings ImageReader::settings_for(const Fields& request) const {
  constexpr const char* kKey = "mm_processor_kwargs";
  if (!request.object(kKey)) return settings_;
  return settings_.with(read_processor_kwargs(Config::parse(to_text(*request.find(kKey)), kKey)));
}

}  // namespace moraine
