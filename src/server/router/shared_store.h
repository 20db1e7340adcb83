#pragma once

#include <memory>

#include "api/responses/store.h"
#include "base/descriptor.h"

// The stored responses of several models are all in the router. So they outlast a model's process, and one
// model may continue what another has begun. These are the two ends of a stream socket.
namespace moraine {

// Until the other end is closed.
void share_store(responses::ResponseStore& store, const Descriptor& socket);

std::shared_ptr<responses::ResponseStore> reach_shared_store(Descriptor socket);

}  // namespace moraine
