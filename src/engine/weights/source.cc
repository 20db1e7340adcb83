#include "engine/weights/source.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>

#include "base/checksum.h"
#include "base/disk.h"
#include "base/error.h"
#include "base/json.h"
#include "base/sha256.h"
#include "checkpoint/file_names.h"
#include "checkpoint/gguf/model.h"
#include "checkpoint/stored_weights.h"

namespace moraine {
namespace {

// An index, what quantising tools leave beside the config, and how an image's pixels are normalised, which
// its digest in a prompt does not say.
bool decides_values(std::string_view name) {
  return is_index(name) || (name.ends_with(".json") && name.find("quant") != std::string_view::npos) ||
         name.ends_with("processor_config.json");
}

std::vector<std::shared_ptr<const File>> files_in(const std::filesystem::path& folder,
                                                  const TensorTable& table) {
  std::vector<std::shared_ptr<const File>> files;
  for (const std::string& name : table.names("")) {
    const std::shared_ptr<const File>& file = table.find(name)->file;
    if (file && std::ranges::find(files, file) == files.end()) files.push_back(file);
  }
  for (const std::string& name : list_folder(folder)) {
    if (std::error_code absent; decides_values(name) && is_regular_file(folder / name, absent)) {
      files.push_back(std::make_shared<File>(folder / name));
    }
  }
  return files;
}

}  // namespace

WeightSource weight_source(const Checkpoint& checkpoint, const Weights& weights, const EngineOptions& options,
                           int rank) {
  const ModelOptions& model = options.model;
  const Layout& layout = options.parallel.layout;
  // Replicas are alike unless they share the experts out.
  const std::string shard = layout.expert_parallel
                                ? fmt::format("{} of {} x {}", rank, layout.tensor, layout.data)
                                : fmt::format("{} of {}", layout.tensor_rank_of(rank), layout.tensor);
  // Made-up weights are no other version of the stored ones.
  const bool is_config_alone = model.dummy_weights && !checkpoint.gguf;
  const std::filesystem::path origin =
      absolute(is_config_alone ? checkpoint.folder / "config.json" : checkpoint.folder).lexically_normal();
  WeightSource source{
      .origin = origin.has_filename() ? origin : origin.parent_path(),
      .config = to_text(checkpoint.config.json()),
      .settings = fmt::format("{} {} {} {}", model.dtype, model.quantization, model.dummy_weights, shard)};
  source.files = checkpoint.gguf
                     ? checkpoint.gguf->files
                     : files_in(checkpoint.folder, dynamic_cast<const StoredWeights&>(weights).table());
  return source;
}

std::string stamp_text(const File& file) {
  if (is_in_memory(file.path())) return "";
  const FileStamp stamp = file.stamp();
  return fmt::format("{} {} {} {} {}", stamp.device, stamp.inode, stamp.size, stamp.modified_ns,
                     stamp.changed_ns);
}

std::string settled_stamp(const File& file) {
  using namespace std::chrono_literals;
  const std::chrono::nanoseconds changed(file.stamp().changed_ns);
  const std::chrono::nanoseconds tick = changed % 1s == 0s ? 2000ms : 20ms;
  const auto age = std::chrono::system_clock::now().time_since_epoch() - changed;
  return std::chrono::abs(age) > tick ? stamp_text(file) : "";
}

ChecksummedSource::ChecksummedSource(WeightSource source) : source_(std::move(source)) {
  for (const std::shared_ptr<const File>& file : source_.files) stamps_.push_back(file->stamp());
}

void ChecksummedSource::sum(ThreadPool& pool, const Recall& recall) {
  if (!contents_.empty()) return;
  source_.files.push_back(std::make_shared<File>(kProgram));
  std::string checksums;
  for (const std::shared_ptr<const File>& file : source_.files) {
    KnownFile known{settled_stamp(*file)};
    const std::optional<std::string> noted = known.stamp.empty() ? std::nullopt : recall(known.stamp);
    known.checksum = noted ? *noted : checksum_of(*file, pool);
    checksums += known.checksum;
    files_[absolute(file->path())] = known;
  }
  contents_ = key_from({source_.config, checksums});
}

void ChecksummedSource::require_unchanged() const {
  for (size_t i = 0; i < stamps_.size(); ++i) {
    if (source_.files[i]->stamp() != stamps_[i]) {
      throw Error("{} changed while it was being read; start again", source_.files[i]->path().string());
    }
  }
}

std::string key_from(std::initializer_list<std::string_view> parts) {
  Sha256 hash;
  for (const std::string_view part : parts) hash.add(fmt::format("{}:", part.size())).add(part);
  const Digest digest = hash.finish();
  return fmt::format("{:02x}", fmt::join(std::span(digest).first(16), ""));
}

}  // namespace moraine
