#include "files.h"

#include <fmt/format.h>

#include <fstream>
#include <numeric>

#include "base/error.h"
#include "checkpoint/safetensors.h"

namespace moraine::testing {

RawTensor counting(TensorShape shape) {
  std::vector<float> values(std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies()));
  std::iota(values.begin(), values.end(), 0.0F);
  return raw_tensor(DType::f32, std::move(shape), values);
}

std::string safetensors_bytes(std::string_view header, std::string_view data) {
  return raw_tensor<uint64_t>(DType::u64, {}, {header.size()}).bytes.append(header).append(data);
}

std::string safetensors_bytes(const RawTensors& tensors) {
  std::string header = R"({"__metadata__":{"format":"pt"})";
  std::string data;
  for (const auto& [name, tensor] : tensors) {
    header += fmt::format(R"(,"{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})", name,
                          dtype_name(tensor.dtype), fmt::join(tensor.shape, ","), data.size(),
                          data.size() + tensor.bytes.size());
    data += tensor.bytes;
  }
  return safetensors_bytes(header + "}  ", data);
}

RawTensors load_tensors(const std::filesystem::path& file) {
  RawTensors tensors;
  for (const Tensor& tensor : read_safetensors(file)) {
    tensors[tensor.name] = raw_tensor(tensor.dtype, tensor.shape, tensor.read(tensor.all_rows()));
  }
  return tensors;
}

void replace_in_file(const std::filesystem::path& file, std::string_view old_text,
                     std::string_view new_text) {
  std::string text = read_text(file);
  const size_t position = text.find(old_text);
  if (position == std::string::npos) throw Error("{} lacks {}", file.string(), old_text);
  std::ofstream(file, std::ios::binary) << text.replace(position, old_text.size(), new_text);
}

}  // namespace moraine::testing
