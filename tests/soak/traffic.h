#pragma once

#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "base/json_fwd.h"

namespace moraine::testing {

struct ApiRequest {
  std::string path;
  std::string body;
  bool streams = false;
  std::string sequel;  // the body of a request that continues its stored response, but for the id
};

// Requests for tiny models. Each has a seed, and so one right answer.
class RandomRequests {
 public:
  explicit RandomRequests(uint64_t seed) : random_(seed) {}

  // Each kind of request that generates once, streamed or not. The sequel is for `next_model`.
  std::vector<ApiRequest> one_of_each(const std::string& model, const std::string& next_model);
  ApiRequest with_an_image(const std::string& model);
  std::vector<ApiRequest> retrieval(const std::string& embedder, const std::string& reranker);

  // A stream whose first token comes while its second prompt, which is long, is still being read.
  ApiRequest with_long_prefill();

  // The longest that a model of this length takes.
  ApiRequest filling(int max_model_len);

 private:
  int between(int least, int most) { return least + static_cast<int>(random_() % (most - least + 1)); }
  std::vector<int> tokens(int count);
  std::string words(int count);
  std::string prompt();
  Json messages();
  Json image_messages();
  Json schema();
  ApiRequest finished(const std::string& model, const char* path, Json body);

  std::mt19937_64 random_;
};

}  // namespace moraine::testing
