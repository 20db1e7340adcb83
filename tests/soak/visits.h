#pragma once

#include <vector>

#include "soak/traffic.h"
#include "soak/transcript.h"

namespace moraine::testing {

// What one client does.
struct Visit {
  enum class Leaves { at_the_end, in_its_upload, at_once, after_the_head, after_a_chunk };

  ApiRequest request;
  Leaves leaves = Leaves::at_the_end;
  const Transcript* expected = nullptr;
};

// Of the reply. A request with a sequel then continues its stored response, reads it back and deletes it.
Transcript converse(const ApiRequest& request, HttpClient& client);

// Each on a thread of its own. A reply that is not as expected fails the test.
void pay_all_at_once(const std::vector<Visit>& visits, int port);

}  // namespace moraine::testing
