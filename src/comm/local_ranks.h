#pragma once

#include <sys/types.h>

namespace moraine {

// An mpirun with ranks 1 and up on this machine, whose rank 0 is the calling process.
//
// mpirun starts a stand-in as rank 0, which hands over its environment and then only waits. So the process
// that the user started keeps its terminal, files, signals and exit status, and yet is in one job with the
// others, which Open MPI's shared memory needs. The stand-in waits for a line from rank 0; if its input
// ends instead, however rank 0 has gone, it has mpirun end the ranks.
class LocalRanks {
 public:
  // Call before MPI_Init.
  explicit LocalRanks(int num_ranks);

  // Returns once every rank is gone. Those that are not leaving by themselves are ended.
  ~LocalRanks();

  LocalRanks(const LocalRanks&) = delete;
  LocalRanks& operator=(const LocalRanks&) = delete;

  void expect_ranks_to_leave() const;

 private:
  pid_t mpirun_ = 0;
  int stand_in_input_ = -1;
};

// The command that the stand-in is given, and all that it does.
inline constexpr const char* kStandInCommand = "rank-stand-in";
void stand_in_for_rank_zero();

}  // namespace moraine
