#include <algorithm>

#include "engine/engine.h"
#include "engine/execution/executor.h"
#include "engine/open_model.h"
#include "engine/scheduling/scheduler.h"

// Blocks on their way to and from other engines.
namespace moraine {
namespace {

template <typename... Parts>
Digest digest_of_text(fmt::format_string<Parts...> format, Parts&&... parts) {
  return Sha256().add(fmt::format(format, std::forward<Parts>(parts)...)).finish();
}

}  // namespace

void Engine::prepare_kv_transfer(const Checkpoint& checkpoint) {
  Worker& worker = executor_->own_worker();
  if (worker.model().takes_whole_prompts) throw Error("this model keeps no cache that could be transferred");
  ChecksummedSource& source = worker.source();
  source.sum(worker.pool(), [](const std::string& /*stamp*/) { return std::nullopt; });
  source.require_unchanged();
  const ModelOptions& model = options_.model;
  cache_format_ = {
      .terms = {digest_of_text("{}", source.files().at(ChecksummedSource::kProgram).checksum),
                digest_of_text("{}", source.contents()),
                digest_of_text("{} {} {}", model.dtype, model.quantization, model.dummy_weights),
                digest_of_text("{}", static_cast<int>(executor_->deployment().capacity.cache_element)),
                digest_of_text("{}", limits_.block_size), digest_of_text("{}", options_.has_draft_head())},
      .arithmetic = digest_of_text("{}", executor_->numerics_key())};

  EngineOptions alone = options_;
  alone.parallel = {.platform = options_.parallel.platform};
  const Model whole = open_model(checkpoint, alone);
  for (int group = 0; const CacheGroup& blocks : executor_->deployment().capacity.cache_groups) {
    shardings_.emplace_back(block_parts(whole, options_, blocks.retention), executor_->shard_parts(group++));
  }
}

Prefix Engine::find_prefix(const Request& request) {
  const Sequence sequence = bare_sequence(request, request.cache_salt);
  Prefix prefix;
  run_between_steps([&] {
    const auto length = [&](Scheduler& scheduler) {
      return scheduler.cache().find_prefix(sequence).num_blocks;
    };
    const auto best = std::ranges::max_element(schedulers_, {}, length);
    prefix = list_prefix(sequence, static_cast<int>(best - schedulers_.begin()), length(*best));
  });
  name_content(prefix, request);
  return prefix;
}

std::optional<Prefix> Engine::plan_prefix(const Request& request, int num_tokens) {
  const Sequence sequence = bare_sequence(request, request.cache_salt);
  if (num_tokens < 0 || num_tokens % limits_.block_size != 0 || num_tokens >= sequence.num_tokens()) {
    return std::nullopt;
  }
  Prefix prefix;
  run_between_steps(
      [&] { prefix = list_prefix(sequence, choose_replica(sequence), num_tokens / limits_.block_size); });
  name_content(prefix, request);
  return prefix;
}

Sequence Engine::bare_sequence(const Request& request, std::string salt) const {
  Request bare{.prompt = request.prompt, .images = request.images, .cache_salt = std::move(salt)};
  return {0, std::move(bare), nullptr, sequence_settings(request)};
}

// The blocks that are there become the cache's newest, so that those which are to come evict others.
Prefix Engine::list_prefix(const Sequence& sequence, int replica, int num_blocks) {
  CacheManager& cache = schedulers_[replica].cache();
  Prefix prefix{.replica = replica, .num_tokens = num_blocks * limits_.block_size};
  for (const BlockName& name : cache.blocks_to_resume(sequence, num_blocks)) {
    prefix.blocks.push_back({name, shardings_.at(name.group).whole_bytes(), cache.touch(name)});
  }
  return prefix;
}

void Engine::name_content(Prefix& prefix, const Request& request) const {
  if (prefix.num_tokens == 0) return;
  prefix.content = bare_sequence(request, "").digests()[prefix.num_tokens / limits_.block_size - 1];
}

std::vector<WholeBlock> Engine::export_blocks(int replica, std::span<const Prefix::Block> blocks) {
  std::vector<Shards> exported;
  run_between_steps([&] {
    for (const Prefix::Block& wanted : blocks) {
      const std::optional<int> block = schedulers_[replica].cache().find_block(wanted.name);
      if (!block) return;
      exported.push_back(executor_->export_block(replica, wanted.name.group, *block));
    }
  });
  std::vector<WholeBlock> whole;
  whole.reserve(exported.size());
  for (Shards& shards : exported) {
    whole.push_back(shardings_[blocks[whole.size()].name.group].join(std::move(shards)));
  }
  return whole;
}

void Engine::import_blocks(int replica, std::span<const Prefix::Block> blocks,
                           std::span<const WholeBlock> contents) {
  std::vector<Shards> cut;
  cut.reserve(blocks.size());
  for (const Prefix::Block& block : blocks) {
    cut.push_back(shardings_[block.name.group].cut(contents[cut.size()]));
  }
  run_between_steps([&] {
    for (size_t i = 0; i < blocks.size(); ++i) {
      const auto& [group, digest] = blocks[i].name;
      schedulers_[replica].cache().import_block(group, digest, [&, group = group](int block) {
        executor_->import_block(replica, group, block, std::move(cut[i]));
      });
    }
  });
}

}  // namespace moraine
