#include "server/metrics.h"

#include <fmt/core.h>
#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <cmath>
#include "transfer/consumer.h"
#include "transfer/producer.h"

namespace moraine {
namespace {

using prometheus::Counter;
using prometheus::Histogram;
using prometheus::Labels;
using Buckets = Histogram::BucketBoundaries;

// 1, 2, 5, 10, 20, ... times `first`, until `last` is covered.
Buckets buckets(double first, double last) {
  Buckets bounds;
  for (int power = 0; bounds.empty() || bounds.back() < last; ++power) {
    for (const double step : {1, 2, 5}) bounds.push_back(step * std::pow(10, power) / (1 / first));
  }
  return bounds;
}

double seconds(Timeline::Time from, Timeline::Time to) {
  return std::chrono::duration<double>(to - from).count();
}

// A registry in which every series carries the model's name.
class Sheet {
 public:
  explicit Sheet(const std::string& model_name) : labels_{{"model_name", model_name}} {}

  prometheus::Family<Counter>& counters(const char* name, const char* help) {
    return prometheus::BuildCounter().Name(name).Help(help).Labels(labels_).Register(registry_);
  }

  Counter& counter(const char* name, const char* help) { return counters(name, help).Add({}); }

  void gauge(const char* name, const char* help, double value, const Labels& labels = {}) {
    prometheus::BuildGauge().Name(name).Help(help).Labels(labels_).Register(registry_).Add(labels).Set(value);
  }

  prometheus::Family<Histogram>& histograms(const char* name, const char* help) {
    return prometheus::BuildHistogram().Name(name).Help(help).Labels(labels_).Register(registry_);
  }

  Histogram& histogram(const char* name, const char* help, const Buckets& bounds) {
    return histograms(name, help).Add({}, bounds);
  }

  Histogram& durations(const char* name, const char* help) {
    return histogram(name, help, buckets(1e-3, 5e3));
  }
  Histogram& lengths(const char* name, const char* help) { return histogram(name, help, buckets(1, 5e5)); }

  std::string text() const { return prometheus::TextSerializer().Serialize(registry_.Collect()); }

 private:
  Labels labels_;
  prometheus::Registry registry_;
};

void describe_cache(Sheet& sheet, const EngineLimits& limits, const EngineStats& stats) {
  sheet.gauge("vllm:cache_config_info", "The shape of the KV cache.", 1,
              {{"block_size", std::to_string(limits.block_size)},
               {"num_gpu_blocks", std::to_string(limits.num_blocks)}});

  sheet.gauge("vllm:kv_cache_usage_perc", "Share of the KV cache that requests hold, from 0 to 1.",
              static_cast<double>(stats.num_used_blocks) / limits.num_blocks);
  sheet.counter("vllm:prefix_cache_queries_total", "Tokens looked up in the prefix cache.")
      .Increment(stats.num_prefix_queries);
  sheet.counter("vllm:prefix_cache_hits_total", "Tokens found in the prefix cache.")
      .Increment(stats.num_prefix_hits);
  sheet
      .counter("vllm:external_prefix_cache_hits_total",
               "Tokens among those that came from --prefix-cache-dir.")
      .Increment(stats.num_restored_tokens);
}

void describe_steps(Sheet& sheet, const EngineStats& stats) {
  sheet.gauge("vllm:num_requests_running", "Requests in the batch.", stats.num_running);
  sheet.gauge("vllm:num_requests_waiting", "Requests in the queue.", stats.num_waiting);
  sheet.counter("vllm:num_preemptions_total", "Requests sent back to the queue for want of cache.")
      .Increment(stats.num_preemptions);
  sheet.histogram("vllm:iteration_tokens_total", "Tokens in each step.", {})
      .ObserveMultiple({static_cast<double>(stats.num_steps)}, stats.num_step_tokens);

  sheet.counter("moraine:eager_steps_total", "Steps that ran without a captured graph.")
      .Increment(stats.num_eager_steps);
  sheet.counter("moraine:encoded_pictures_total", "Images that the vision encoder has run on.")
      .Increment(stats.num_encoded_images);
  auto& replays = sheet.counters("moraine:graph_replays_total", "Steps that replayed a graph, by its size.");
  for (const auto& [size, count] : stats.num_replays) {
    replays.Add({{"size", std::to_string(size)}}).Increment(count);
  }
  auto& ops = sheet.counters("moraine:op_seconds_total", "Time in each op, with --profile.");
  for (const auto& [op, seconds] : stats.op_seconds) ops.Add({{"op", op}}).Increment(seconds);
}

void describe_dispatchers(Sheet& sheet, const EngineStats& stats) {
  auto& steps = sheet.counters("moraine:moe_dispatch_total", "Steps of a MoE model, by their dispatcher.");
  for (size_t method = 0; method < kDispatchMethodNames.size(); ++method) {
    steps.Add({{"method", std::string(kDispatchMethodNames[method])}})
        .Increment(stats.num_dispatches[method]);
  }
}

void describe_routing(Sheet& sheet, const EngineStats& stats) {
  auto& bytes =
      sheet.counters("moraine:moe_dispatch_bytes_total", "Bytes that dispatchers sent between ranks.");
  bytes.Add({{"scope", "intra_node"}}).Increment(stats.dispatch_traffic.intra_node);
  bytes.Add({{"scope", "inter_node"}}).Increment(stats.dispatch_traffic.inter_node);

  sheet.counters("moraine:expert_rebalances_total", "Times that experts were moved between ranks.")
      .Add({})
      .Increment(stats.num_expert_rebalances);

  auto& routes = sheet.counters("moraine:host_expert_routes_total",
                                "Routes to experts that lie on the host, by where they were computed.");
  routes.Add({{"place", "host"}}).Increment(stats.host_experts.num_on_host);
  routes.Add({{"place", "hot"}}).Increment(stats.host_experts.num_hot);
  routes.Add({{"place", "streamed"}}).Increment(stats.host_experts.num_streamed);
  sheet.counters("moraine:hot_expert_moves_total", "Experts that took another's place on the GPU.")
      .Add({})
      .Increment(stats.host_experts.num_moves);

  auto& tokens = sheet.counters("moraine:expert_tokens_total", "Tokens that each expert has computed.");
  for (const auto& [layer, counts] : stats.expert_tokens) {
    for (size_t expert = 0; expert < counts.size(); ++expert) {
      tokens.Add({{"layer", std::to_string(layer)}, {"expert", std::to_string(expert)}})
          .Increment(counts[expert]);
    }
  }
}

void describe_speculation(Sheet& sheet, const SpeculationStats& stats) {
  sheet.counter("vllm:spec_decode_num_drafts_total", "Drafts that were checked.").Increment(stats.num_drafts);
  sheet.counter("vllm:spec_decode_num_draft_tokens_total", "Tokens in those.")
      .Increment(stats.num_draft_tokens);
  Counter& accepted =
      sheet.counter("vllm:spec_decode_num_accepted_tokens_total", "Tokens accepted of those.");
  auto& by_place = sheet.counters("vllm:spec_decode_num_accepted_tokens_per_pos_total",
                                  "The same, by place in the draft.");
  for (size_t place = 0; place < stats.num_accepted.size(); ++place) {
    accepted.Increment(stats.num_accepted[place]);
    by_place.Add({{"position", std::to_string(place)}}).Increment(stats.num_accepted[place]);
  }
}

void describe_transfers(Sheet& sheet, const ServedModel& model) {
  if (const transfer::Producer* producer = model.producer()) {
    sheet.counter("moraine:kv_transfer_sent_bytes_total", "Bytes of cache that consumers have fetched.")
        .Increment(producer->num_sent_bytes());
  }
  if (const transfer::Consumer* consumer = model.consumer()) {
    sheet.counter("moraine:kv_transfer_received_bytes_total", "Bytes of cache that came from producers.")
        .Increment(consumer->num_received_bytes());
    sheet.counter("moraine:kv_transfer_failures_total", "Requests whose cache could not be fetched.")
        .Increment(consumer->num_failures());
  }
}

}  // namespace

// The series that requests feed. Each choice counts as a request.
struct Metrics::Requests {
  explicit Requests(const std::string& model_name) : sheet(model_name) {
    for (const char* reason : {"stop", "length", "abort", "error"}) ended_by(reason);
  }

  Counter& ended_by(const char* reason) { return ended.Add({{"finished_reason", reason}}); }

  Sheet sheet;
  prometheus::Family<Counter>& ended = sheet.counters("vllm:request_success_total", "Requests that ended.");
  Counter& prompt_tokens = sheet.counter("vllm:prompt_tokens_total", "Prompt tokens, cached ones included.");
  Counter& output_tokens = sheet.counter("vllm:generation_tokens_total", "Tokens generated.");

  Histogram& first_token =
      sheet.durations("vllm:time_to_first_token_seconds", "From arrival to first token.");
  Histogram& between_tokens = sheet.durations("vllm:inter_token_latency_seconds", "From output to output.");
  Histogram& per_token =
      sheet.durations("vllm:request_time_per_output_token_seconds", "A request's mean time between tokens.");
  Histogram& latency = sheet.durations("vllm:e2e_request_latency_seconds", "From arrival to last token.");
  Histogram& queue = sheet.durations("vllm:request_queue_time_seconds", "From arrival to first step.");
  Histogram& prefill =
      sheet.durations("vllm:request_prefill_time_seconds", "From first step to first token.");
  Histogram& decode = sheet.durations("vllm:request_decode_time_seconds", "From first to last token.");

  Histogram& prompt_length = sheet.lengths("vllm:request_prompt_tokens", "Tokens in a prompt.");
  Histogram& output_length = sheet.lengths("vllm:request_generation_tokens", "Tokens in an output.");
  Histogram& longest_output = sheet.lengths("vllm:request_max_num_generation_tokens", "Tokens in an output.");
};

struct HttpMetrics::Responses {
  explicit Responses(const std::string& model_name) : sheet(model_name) {}

  Sheet sheet;
  Counter& refused = sheet.counter("moraine:queue_full_total", "Requests that were refused with a 429.");
  prometheus::Family<Counter>& classes =
      sheet.counters("http_requests_total", "HTTP requests, by the class of their status.");
  prometheus::Family<Counter>& statuses =
      sheet.counters("moraine:http_responses_total", "HTTP requests, by their exact status.");
  prometheus::Family<Histogram>& response_time = sheet.histograms(
      "http_request_duration_seconds", "From a request's headers to the end of its response.");
};

Metrics::Metrics(ServedModel& model) : model_(model), requests_(std::make_unique<Requests>(model.name())) {}

Metrics::~Metrics() = default;

std::string Metrics::text(bool with_routing) const {
  const EngineStats stats = model_.engine().stats();
  Sheet engine(model_.name());
  describe_steps(engine, stats);
  describe_dispatchers(engine, stats);
  describe_transfers(engine, model_);
  if (with_routing) describe_routing(engine, stats);
  if (!stats.speculation.num_accepted.empty()) describe_speculation(engine, stats.speculation);
  if (model_.limits().has_cache) describe_cache(engine, model_.limits(), stats);
  return engine.text() + requests_->sheet.text();
}

void Metrics::on_output(const Timeline& timeline, int num_new_tokens) {
  requests_->output_tokens.Increment(num_new_tokens);
  if (timeline.num_outputs == 1) {
    requests_->prompt_tokens.Increment(timeline.num_prompt_tokens);
    requests_->first_token.Observe(seconds(timeline.arrived_at, timeline.first_output_at));
  } else {
    requests_->between_tokens.Observe(seconds(timeline.previous_output_at, timeline.last_output_at));
  }
}

void Metrics::on_finish(const Timeline& timeline, FinishReason reason) {
  requests_->ended_by(to_string(reason)).Increment();
  if (reason == FinishReason::error) return;

  const double decode_seconds = seconds(timeline.first_output_at, timeline.last_output_at);
  requests_->latency.Observe(seconds(timeline.arrived_at, timeline.last_output_at));
  requests_->queue.Observe(seconds(timeline.arrived_at, timeline.scheduled_at));
  requests_->prefill.Observe(seconds(timeline.scheduled_at, timeline.first_output_at));
  requests_->decode.Observe(decode_seconds);
  if (timeline.num_output_tokens > 1) {
    requests_->per_token.Observe(decode_seconds / (timeline.num_output_tokens - 1));
  }
  requests_->prompt_length.Observe(timeline.num_prompt_tokens);
  requests_->output_length.Observe(timeline.num_output_tokens);
  requests_->longest_output.Observe(timeline.num_output_tokens);
}

void Metrics::on_abort() { requests_->ended_by("abort").Increment(); }

HttpMetrics::HttpMetrics(const std::string& model_name)
    : responses_(std::make_unique<Responses>(model_name)) {}

HttpMetrics::~HttpMetrics() = default;

std::string HttpMetrics::text() const { return responses_->sheet.text(); }

void HttpMetrics::on_response(std::string_view handler, std::string_view method, int status,
                              double duration_s) {
  Labels labels = {{"handler", std::string(handler)}, {"method", std::string(method)}};
  responses_->response_time.Add(labels, Buckets{0.1, 0.5, 1, 5, 10, 60, 600}).Observe(duration_s);
  labels["status"] = fmt::format("{}xx", status / 100);
  responses_->classes.Add(labels).Increment();
  responses_->statuses.Add({{"status", std::to_string(status)}}).Increment();
  if (status == 429) responses_->refused.Increment();
}

std::string load_metrics(const std::string& model_name, const LoadStats& stats) {
  Sheet sheet(model_name);
  sheet.gauge("moraine:model_loaded", "1 if the model is loaded, and else 0.", stats.is_loaded ? 1 : 0);
  sheet.gauge("moraine:num_requests_waiting_for_load", "Requests that wait for the model to be loaded.",
              stats.num_waiting);
  sheet.counter("moraine:model_loads_total", "Times that the model has been loaded.")
      .Increment(stats.num_loads);
  sheet.counter("moraine:model_failures_total", "Times that it has crashed, got stuck or failed to load.")
      .Increment(stats.num_failures);
  return sheet.text();
}

}  // namespace moraine
