#include <fmt/core.h>

#include <set>

#include "layers/draft_head.h"
#include "layers/hyper_connections.h"
#include "layers/indexer.h"
#include "layers/ngram_memory.h"
#include "models/qwen_hybrid.h"

// Qwen4 is Qwen3.5 with an indexer before each attention, gated streams in place of the residual and its
// norms, and a table of n-grams in some layers.
namespace moraine::families {
namespace {

// The layers of one graph, and the streams between them.
class Qwen4Decoder {
 public:
  Qwen4Decoder(GraphBuilder& graph, Value streams, const QwenHybrid& hybrid, const IndexerSpec& indexer)
      : hybrid_(hybrid),
        indexer_(indexer),
        angles_(add_angles(graph, hybrid.rope)),
        pool_angles_(angles_of_pools(graph, angles_, indexer.compress_ratio)),
        hidden_(graph, streams, hybrid.config, hybrid.norm) {
    if (graph.width(angles_) > indexer.head_dim) {
      hybrid.config.reject("indexer_head_dim", "is less than the rotary part of a head");
    }
  }

  void add_ngrams(const Scope& scope, int index) {
    hidden_.streams =
        scope.graph.apply(op::Add{}, hidden_.streams,
                          ngram_memory(scope, hidden_.streams, hybrid_.config, index, hybrid_.norm));
  }

  void add_layer(const Scope& layer, bool is_linear) {
    const Value x = hidden_.read(layer / "attn_hyper_connection");
    hidden_ += is_linear ? delta_attention(layer / "linear_attn", x, hybrid_.linear_heads)
                         : attend(layer / "self_attn", x);
    hidden_ += hybrid_.feed_forward(layer / "mlp", hidden_.read(layer / "mlp_hyper_connection"));
  }

  Outputs finish(const Scope& body, Vocabulary& vocabulary) {
    return {vocabulary.logits(hidden_.read_for_head(body / "hyper_connection_mixer")), hidden_.streams};
  }

 private:
  Value attend(const Scope& scope, Value x) const {
    const Value selection =
        block_indexer(scope / "indexer", x, angles_, pool_angles_, indexer_, hybrid_.norm);
    return attention(scope, x, angles_, hybrid_.heads, {hidden_.bounding_norm(), selection});
  }

  const QwenHybrid& hybrid_;
  const IndexerSpec& indexer_;
  Value angles_;
  Value pool_angles_;
  GatedStreams hidden_;
};

// They count from 1.
std::set<int> layers_with_ngrams(const Config& config) {
  std::set<int> layers;
  for (const int number : config.get("ple_layer_ids", std::vector<int>())) {
    if (number < 1 || number > config.size("num_hidden_layers")) {
      config.reject("ple_layer_ids", fmt::format("has {}, but the layers count from 1 to {}", number,
                                                 config.size("num_hidden_layers")));
    }
    layers.insert(number - 1);
  }
  return layers;
}

// `root` has the graph of the draft head.
Outputs qwen4_draft_head(const Scope& root, const QwenVision& model, const Vocabulary& target,
                         const QwenHybrid& hybrid, const IndexerSpec& indexer) {
  const Scope head = mtp_scope(root, model.text, "fc_hidden.weight");
  Vocabulary vocabulary(target, head);
  const Value streams = draft_streams(root, head, model.with_image_embeddings(root.graph, vocabulary.embed()),
                                      model.text.size("hc_count", 4), hybrid.norm,
                                      {"pre_fc_norm_embedding", "fc_embedding", "pre_fc_norm_hidden",
                                       "fc_hidden", /*has_gains_for_each=*/true});
  Qwen4Decoder decoder(root.graph, streams, hybrid, indexer);
  decoder.add_layer(head / "layers" / 0, /*is_linear=*/false);
  return decoder.finish(head, vocabulary);
}

Outputs qwen4_with(const QwenVision& model, QwenHybrid::FeedForward feed_forward, int default_index_heads) {
  const Config& config = model.text;
  GraphBuilder& graph = model.body.graph;
  const QwenHybrid hybrid(config, std::move(feed_forward), /*default_rotary_part=*/1);
  const auto indexer = IndexerSpec::of_qwen(config, default_index_heads);
  const std::set<int> ngram_layers = layers_with_ngrams(config);

  Vocabulary vocabulary = model.vocabulary();
  Qwen4Decoder decoder(graph, model.with_image_embeddings(graph, vocabulary.embed()), hybrid, indexer);
  for (int i = 0, num_tables = 0; i < config.size("num_hidden_layers"); ++i) {
    const Scope layer = model.body / "layers" / i;
    if (ngram_layers.contains(i)) decoder.add_ngrams(layer / "ple", num_tables++);
    decoder.add_layer(layer, hybrid.is_linear(i, /*is_sparse=*/true));
  }
  Outputs outputs = decoder.finish(model.body, vocabulary);
  outputs.draft = [=](const Scope& draft_root) {
    return qwen4_draft_head(draft_root, model, vocabulary, hybrid, indexer);
  };
  outputs.draft_tensor_prefixes = mtp_tensor_prefixes(config);
  return model.finish(std::move(outputs));
}

}  // namespace

Outputs qwen4(const Scope& root, const Config& config) {
  const QwenVision model(root, config, /*has_deepstack=*/false);
  return qwen4_with(model, QwenHybrid::mlps(model.text), 16);
}

Outputs qwen4_moe(const Scope& root, const Config& config) {
  const QwenVision model(root, config, /*has_deepstack=*/false);
  return qwen4_with(model, QwenHybrid::experts(model.text, model.text.get("norm_topk_prob", true)), 4);
}

}  // namespace moraine::families
