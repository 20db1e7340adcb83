#include "checkpoint/safetensors.h"

#include <fmt/format.h>
#include <simdjson.h>

#include <algorithm>
#include <bit>
#include <limits>

#include "base/error.h"
#include "base/model_file.h"

namespace moraine {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

constexpr int64_t kLengthBytes = sizeof(uint64_t);
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit
constexpr int64_t kMaxTensorBytes = int64_t{1} << 50;

[[noreturn]] void refuse_damaged(const File& file, std::string_view reason) {
  throw Error("{} is not a valid safetensors file: {}; download it again", file.path().string(), reason);
}

void require_size(const File& file, int64_t bytes) {
  if (file.size() >= bytes) return;
  throw Error("{} is truncated: it has {} bytes and needs at least {}; download it again",
              file.path().string(), file.size(), bytes);
}

std::string read_bytes(const File& file, int64_t offset, int64_t count) {
  require_size(file, offset + count);
  std::string bytes(count, '\0');
  file.read(offset, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

std::string read_header(const File& file) {
  refuse_lfs_pointer(read_bytes(file, 0, std::clamp<int64_t>(file.size(), kLengthBytes, 64)), file.path());
  uint64_t length = 0;
  file.read(0, std::as_writable_bytes(std::span(&length, 1)));
  if (length > kMaxHeaderBytes) refuse_damaged(file, fmt::format("its header claims {} bytes", length));
  return read_bytes(file, kLengthBytes, static_cast<int64_t>(length));
}

std::optional<std::vector<int64_t>> read_counts(simdjson::simdjson_result<simdjson::dom::element> value,
                                                int64_t limit) {
  simdjson::dom::array array;
  if (value.get(array) != simdjson::SUCCESS) return std::nullopt;
  std::vector<int64_t> counts;
  for (const simdjson::dom::element entry : array) {
    int64_t count = 0;
    if (entry.get(count) != simdjson::SUCCESS || count < 0 || count > limit) return std::nullopt;
    counts.push_back(count);
  }
  return counts;
}

// An empty dimension counts as 1 here, so that no product of some of the sizes can overflow later.
bool is_too_large(const Tensor& tensor) {
  __int128 bytes = dtype_bytes(tensor.dtype);
  for (const int64_t size : tensor.shape) {
    bytes *= std::max<int64_t>(size, 1);
    if (bytes > kMaxTensorBytes) return true;
  }
  return false;
}

int64_t tensor_bytes(const Tensor& tensor) { return tensor.all_rows().size() * tensor.row_bytes(); }

Tensor parse_tensor(const std::shared_ptr<const File>& file, int64_t data_begin, std::string_view name,
                    simdjson::dom::element entry) {
  std::string_view type;
  auto shape = read_counts(entry["shape"], std::numeric_limits<int>::max());
  const auto offsets = read_counts(entry["data_offsets"], kMaxTensorBytes);
  if (entry["dtype"].get(type) != simdjson::SUCCESS || !shape || !offsets || offsets->size() != 2) {
    refuse_damaged(*file, fmt::format("{} lacks a valid dtype, shape or data_offsets", name));
  }
  // The other writers of FP4 store the same bytes, and call them that.
  if (type == "F4" && !shape->empty() && shape->back() % 2 == 0) {
    type = "U8";
    shape->back() /= 2;
  }
  const std::optional<DType> dtype = parse_dtype(type);
  if (!dtype) {
    throw Error("{}: {} has the unsupported dtype {}; use a BF16, int8 or FP8 release of this model",
                file->path().string(), name, type);
  }
  Tensor tensor{std::string(name), *dtype, *std::move(shape), file, data_begin + offsets->front()};
  const int64_t stored_bytes = offsets->back() - offsets->front();
  if (is_too_large(tensor) || stored_bytes != tensor_bytes(tensor)) {
    refuse_damaged(*file, fmt::format("{} is {} [{}] but takes {} bytes", name, type,
                                      fmt::join(tensor.shape, ", "), stored_bytes));
  }
  return tensor;
}

void check_layout(const File& file, const std::vector<Tensor>& tensors) {
  std::vector<std::tuple<int64_t, int64_t, std::string_view>> extents;
  extents.reserve(tensors.size());
  for (const Tensor& tensor : tensors) {
    extents.emplace_back(tensor.offset, tensor.offset + tensor_bytes(tensor), tensor.name);
  }
  std::ranges::sort(extents);
  int64_t taken = 0;
  for (const auto& [begin, end, name] : extents) {
    if (begin < taken) refuse_damaged(file, fmt::format("{} overlaps another tensor", name));
    taken = end;
  }
  require_size(file, taken);
}

}  // namespace

std::vector<Tensor> read_safetensors(const std::filesystem::path& path) {
  const auto file = std::make_shared<const File>(path);
  const std::string header = read_header(*file);
  const int64_t data_begin = kLengthBytes + std::ssize(header);

  simdjson::dom::parser parser;
  simdjson::dom::object entries;
  if (parser.parse(header).get(entries) != simdjson::SUCCESS) {
    refuse_damaged(*file, "its header is not a JSON object");
  }
  std::vector<Tensor> tensors;
  for (const auto [name, entry] : entries) {
    if (name != "__metadata__") tensors.push_back(parse_tensor(file, data_begin, name, entry));
  }
  check_layout(*file, tensors);
  return tensors;
}

}  // namespace moraine
