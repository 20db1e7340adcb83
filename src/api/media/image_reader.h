#pragma once

#include <array>
#include <atomic>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "api/fields.h"
#include "api/media/options.h"
#include "api/media/parts.h"
#include "base/numbers.h"
#include "checkpoint/checkpoint.h"
#include "engine/request.h"

namespace moraine {

// A prompt with room for its images, of which only the headers have been read.
struct PromptDraft {
  struct ImageFile {
    ImagePart part;
    std::string bytes;
    Range tokens;
  };

  // Keeps these tokens, but for those of an image that is not among them whole.
  void cut_to(Range kept);

  std::vector<Token> tokens;
  std::vector<ImageFile> files;
  ImageSettings settings;
};

// Reads the images of requests for one model, or says why it takes none. Any thread may use it.
class ImageReader {
 public:
  // A model whose image settings are missing or broken still serves text.
  ImageReader(const Checkpoint& checkpoint, MediaOptions options, bool has_encoder);

  bool takes_any() const { return refusal_.empty(); }

  // The tokens that stand for a part of an image or a video.
  std::optional<Token> image_token() const { return image_token_; }
  bool is_placeholder(Token token) const { return token == image_token_ || token == video_token_; }

  // Throws unless the model takes this many images, which is at least one.
  void admit(const Fields& request, size_t num_images) const;

  // Throws if the field `key` gave a placeholder.
  void refuse_placeholders(const Fields& request, std::string_view key, std::span<const Token> tokens) const;

  // Fetches and measures the images. `tokens` has one placeholder for each, which is repeated to its size.
  PromptDraft draft(const Fields& request, std::span<const ImagePart> parts,
                    std::span<const Token> tokens) const;

  // Decodes and resizes them, which is the expensive part.
  std::vector<PlacedImage> decode(const PromptDraft& draft) const;

 private:
  ImageSettings settings_for(const Fields& request) const;

  MediaOptions options_;
  std::optional<Token> image_token_;
  std::optional<Token> video_token_;
  ImageSettings settings_;
  std::string refusal_;  // why no image is taken; empty if they are

  // The largest image takes half a gigabyte to decode, so only a few are decoded at once.
  mutable std::array<std::mutex, 4> decoders_;
  mutable std::atomic<size_t> next_decoder_ = 0;
};

}  // namespace moraine
