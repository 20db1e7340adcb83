#include "engine/execution/worker_io.h"

#include "base/archive.h"

namespace moraine {

// The archive finds these two by their arguments.
static void write(const std::shared_ptr<const Image>& image, std::vector<std::byte>& bytes) {
  archive::write(image != nullptr, bytes);
  if (image) {
    archive::write_all(bytes, image->bitmap.size, image->bitmap.rgb, image->grid, image->num_tokens);
  }
}

static void read(std::span<const std::byte>& bytes, std::shared_ptr<const Image>& shared) {
  bool is_there = false;
  archive::read(bytes, is_there);
  const auto image = is_there ? std::make_shared<Image>() : nullptr;
  if (image) {
    archive::read_all(bytes, image->bitmap.size, image->bitmap.rgb, image->grid, image->num_tokens);
  }
  shared = image;
}

void encode(const WorkerCall& call, std::vector<std::byte>& bytes) {
  bytes.clear();
  archive::write(call, bytes);
}

void encode(const WorkerOutput& output, std::vector<std::byte>& bytes) {
  bytes.clear();
  archive::write(output, bytes);
}

void decode(std::span<const std::byte> bytes, WorkerCall& call) { archive::read(bytes, call); }

void decode(std::span<const std::byte> bytes, WorkerOutput& output) { archive::read(bytes, output); }

}  // namespace moraine
