#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "comm/world.h"

namespace moraine::testing {

// Communicators for ranks that are threads. A send ends only once it meets its receive, which is the least
// that MPI promises, so an exchange that relies on buffering hangs here. Transfers allocate nothing.
std::vector<std::unique_ptr<Communicator>> thread_communicators(int num_ranks);

// Runs `body` on a thread for each rank. An exception on one fails the others, and is rethrown.
void on_ranks(int num_ranks, const std::function<void(Communicator&)>& body);

// Rank 0's world. Each other rank runs `follow` on a thread, until the world ends.
std::shared_ptr<World> thread_world(int num_ranks, const std::function<void(World&)>& follow);

}  // namespace moraine::testing
