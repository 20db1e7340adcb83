#include "quantize/tensor_writer.h"

#include <algorithm>
#include <fstream>

#include "base/error.h"
#include "base/json.h"

namespace moraine {
namespace {

int64_t bytes_of(const Tensor& tensor) { return tensor.row_bytes() * tensor.all_rows().size(); }

void write_at(const std::filesystem::path& path, std::ios::openmode mode, int64_t offset,
              std::span<const std::byte> bytes) {
  std::ofstream file(path, mode | std::ios::binary);
  file.seekp(offset).write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
  file.close();
  if (!file) throw Error("cannot write {}: {}", path.string(), errno_text());
}

}  // namespace

void write_text(const std::filesystem::path& path, std::string_view text) {
  write_at(path, std::ios::trunc, 0, std::as_bytes(std::span(text)));
}

TensorWriter::TensorWriter(const std::filesystem::path& folder, std::string_view stem,
                           std::span<const TensorPiece> tensors, int64_t max_shard_bytes) {
  std::vector<std::vector<Tensor>> shards;
  int64_t shard_bytes = 0;
  for (const TensorPiece& piece : tensors) {
    const Tensor tensor{piece.name, piece.dtype, piece.shape};
    if (shards.empty() || shard_bytes + bytes_of(tensor) > max_shard_bytes) {
      shards.emplace_back();
      shard_bytes = 0;
    }
    shards.back().push_back(tensor);
    shard_bytes += bytes_of(tensor);
    total_bytes_ += bytes_of(tensor);
  }
  if (shards.size() == 1) {
    lay_out(folder / fmt::format("{}.safetensors", stem), shards[0]);
    return;
  }
  for (size_t i = 0; i < shards.size(); ++i) {
    lay_out(folder / fmt::format("{}-{:05}-of-{:05}.safetensors", stem, i + 1, shards.size()), shards[i]);
  }
  // Sorted, because an ordered object searches all its keys at each insertion.
  nlohmann::json index = {{"metadata", {{"total_size", total_bytes_}}}};
  for (const auto& [name, place] : places_) index["weight_map"][name] = place.file.filename().string();
  write_text(folder / fmt::format("{}.safetensors.index.json", stem), index.dump(2) + "\n");
}

void TensorWriter::lay_out(const std::filesystem::path& file, std::vector<Tensor> tensors) {
  // The format allows no gaps, so only this order aligns every tensor for readers that map the file.
  std::ranges::stable_sort(tensors, std::greater(),
                           [](const Tensor& tensor) { return dtype_bytes(tensor.dtype); });
  nlohmann::json header = {{"__metadata__", {{"format", "pt"}}}};
  int64_t end = 0;
  for (Tensor& tensor : tensors) {
    tensor.offset = std::exchange(end, end + bytes_of(tensor));
    header[tensor.name] = {
        {"dtype", dtype_name(tensor.dtype)}, {"shape", tensor.shape}, {"data_offsets", {tensor.offset, end}}};
  }
  std::string text = header.dump();
  text.resize(round_up(text.size(), 8), ' ');
  const uint64_t length = text.size();
  text.insert(0, reinterpret_cast<const char*>(&length), sizeof length);
  write_text(file, text);
  for (const Tensor& tensor : tensors) {
    places_[tensor.name] = {file, std::ssize(text) + tensor.offset, tensor.row_bytes()};
  }
}

void TensorWriter::write(const TensorPiece& piece) const {
  const Place& place = places_.at(piece.name);
  write_at(place.file, std::ios::in, place.offset + piece.first_row * place.row_bytes, piece.bytes);
}

}  // namespace moraine
