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
#include "checkpoint/checkpoint.h"
#include "engine/request.h"

namespace moraine {

// A prompt with room for its pictures, of which only the headers have been read.
struct PromptDraft {
  struct PictureFile {
    PicturePart part;
    std::string bytes;
    int first_token = 0;
  };

  std::vector<Token> tokens;
  std::vector<PictureFile> files;
  PictureSettings settings;
};

// Reads the pictures of requests for one model, or says why it takes none. Any thread may use it.
class PictureReader {
 public:
  // A model whose picture settings are missing or broken still serves text.
  PictureReader(const Checkpoint& checkpoint, MediaOptions options, bool has_encoder);

  // Throws unless the model takes this many pictures, which is at least one.
  void admit(const Fields& request, size_t num_pictures) const;

  // Throws if the field `key` gave a token that stands for a part of a picture or a video.
  void refuse_placeholders(const Fields& request, std::string_view key, std::span<const Token> tokens) const;

  // Fetches and measures the pictures. `tokens` has one placeholder for each, which is repeated to its size.
  PromptDraft draft(const Fields& request, std::span<const PicturePart> parts,
                    std::span<const Token> tokens) const;

  // Decodes and resizes them, which is the expensive part.
  std::vector<PlacedPicture> decode(const PromptDraft& draft) const;

 private:
  PictureSettings settings_for(const Fields& request) const;

  MediaOptions options_;
  std::optional<Token> picture_token_;
  std::optional<Token> video_token_;
  PictureSettings settings_;
  std::string refusal_;  // why no picture is taken; empty if they are

  // The largest picture takes half a gigabyte to decode, so only a few are decoded at once.
  mutable std::array<std::mutex, 4> decoders_;
  mutable std::atomic<size_t> next_decoder_ = 0;
};

}  // namespace moraine
