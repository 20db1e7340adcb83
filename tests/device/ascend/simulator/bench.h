#pragma once

#include <acl/acl.h>
#include <gmock/gmock.h>
#include <hccl/hccl.h>

#include <cstdint>
#include <functional>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

// Drives the stand-in through its exported functions alone. Calls of operators are JSON, in the form that
// scripts/make_cann_fixtures.py writes, so that a test of a rule is a good call and one change to it.
namespace moraine::testing {

using CannJson = nlohmann::ordered_json;
using Numbers = std::vector<double>;

const CannJson& cann_cases();

// Replaces the arguments that `changes` names, or those fields of them that it has.
CannJson changed(CannJson call, const CannJson& changes);

// Sets an environment variable while it lives.
class Setting {
 public:
  Setting(const char* name, const std::string& value);
  Setting(const Setting&) = delete;
  ~Setting();

 private:
  const char* name_;
  std::optional<std::string> before_;
};

// A status, with the thread's message.
struct Outcome {
  int status;
  std::string message;

  Outcome(int status);
  friend void PrintTo(const Outcome& outcome, std::ostream* out) {
    *out << outcome.status << " " << outcome.message;
  }
};

inline auto fails(int status, const std::string& words) {
  using ::testing::Field;
  return ::testing::AllOf(Field(&Outcome::status, status),
                          Field(&Outcome::message, ::testing::HasSubstr(words)));
}

#define EXPECT_FAILS(call, status, words) EXPECT_THAT(Outcome(call), fails(status, words))
#define EXPECT_WORKS(call) EXPECT_THAT(Outcome(call), fails(0, ""))

// Calls an exported function whose parameters are integers and pointers, and at most two doubles.
uint64_t call_exported(const std::string& name, std::vector<uint64_t> words, Numbers reals = {});

inline uint64_t word(const void* pointer) { return reinterpret_cast<uint64_t>(pointer); }

// A device and a stream, for the thread that makes it.
class Bench {
 public:
  struct Buffer {
    CannJson spec;
    void* address = nullptr;
    uint64_t handle = 0;
  };

  struct Prepared {
    int status = 0;
    uint64_t workspace_size = 0;
    uint64_t executor = 0;
  };

  explicit Bench(int device = 0);
  Bench(const Bench&) = delete;
  ~Bench();

  void* allocate(size_t size);
  void* upload(const std::string& type, const Numbers& values);
  Numbers download(const std::string& type, const void* address, size_t count);
  int synchronize() const { return aclrtSynchronizeStream(stream); }

  Prepared prepare(const CannJson& call);
  int launch(const std::string& name, const Prepared& prepared, void* workspace) const;
  // Both phases, and with `run` the wait too. They return the first status that is not 0.
  int queue(const CannJson& call);
  int run(const CannJson& call);

  // The values of the last tensor of that name.
  Numbers read(const std::string& name);
  void expect_results(const CannJson& call);

  aclrtStream stream = nullptr;
  std::map<std::string, Buffer> buffers;

 private:
  uint64_t tensor(const std::string& name, const CannJson& spec);
  uint64_t handle(const std::string& name, const CannJson& spec);
  uint64_t own(const char* destroy, uint64_t handle);

  int device_;
  std::vector<std::pair<const char*, uint64_t>> owned_;
};

// Runs `body` on a thread for each rank, with a device of its own and a communicator.
void on_devices(int ranks, const std::function<void(Bench&, HcclComm, int rank)>& body);

}  // namespace moraine::testing
