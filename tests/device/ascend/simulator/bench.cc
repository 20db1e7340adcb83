#include "device/ascend/simulator/bench.h"

#include <dlfcn.h>

#include <cmath>
#include <cstdlib>
#include <fstream>
#include <thread>

#include "base/floats.h"
#include "support/paths.h"

namespace moraine::testing {
namespace {

using Sizes = std::vector<int64_t>;

// Calls `function` with a value of the type that a fixture names, and ACL's name for it.
void with_stored(const std::string& type, const auto& function) {
  if (type == "f32") return function(float{}, ACL_FLOAT);
  if (type == "f16") return function(Float16{}, ACL_FLOAT16);
  if (type == "bf16") return function(BFloat16{}, ACL_BF16);
  if (type == "i8") return function(int8_t{}, ACL_INT8);
  if (type == "i32") return function(int32_t{}, ACL_INT32);
  if (type == "i64") return function(int64_t{}, ACL_INT64);
  ASSERT_EQ(type, "bool");
  function(uint8_t{}, ACL_BOOL);
}

template <class T>
using Widened = std::conditional_t<std::is_integral_v<T>, T, float>;

int64_t stored_count(const CannJson& spec) {
  const Sizes shape = spec["shape"];
  const Sizes strides = spec.value("strides", Sizes{});
  int64_t count = 1;
  for (size_t i = 0; i < shape.size(); ++i) {
    count = strides.empty() ? count * shape[i] : count + (shape[i] - 1) * strides[i];
  }
  return count;
}

// Listed values repeat to fill the tensor.
Numbers values_of(const CannJson& spec) {
  Numbers values(stored_count(spec));
  const Numbers listed = spec.value("values", Numbers{});
  uint32_t state = spec.value("seed", 0);
  const double step = spec.value("step", 1.0);
  const int base = spec.value("base", 0);
  for (size_t i = 0; i < values.size(); ++i) {
    state = state * 1664525 + 1013904223;
    values[i] =
        listed.empty() ? (static_cast<int>((state >> 16) % 251) + base) * step : listed[i % listed.size()];
  }
  return values;
}

void write_triangle(void* address) {
  std::string mask;
  for (int row = 0; row < 2048; ++row) mask.append(row + 1, 0).append(2047 - row, 1);
  EXPECT_WORKS(aclrtMemcpy(address, mask.size(), mask.data(), mask.size(), ACL_MEMCPY_HOST_TO_DEVICE));
}

template <size_t... kAt>
uint64_t call_with(void* function, const Numbers& reals, const std::vector<uint64_t>& words,
                   std::index_sequence<kAt...>) {
  using Function = uint64_t(double, double, decltype(uint64_t{kAt})...);
  return reinterpret_cast<Function*>(function)(reals[0], reals[1], words[kAt]...);
}

}  // namespace

const CannJson& cann_cases() {
  static const auto cases = CannJson::parse(std::ifstream(fixture("cann/cases.json")));
  return cases;
}

CannJson changed(CannJson call, const CannJson& changes) {
  for (const auto& [name, change] : changes.items()) {
    CannJson& argument = call["arguments"].at(name);
    if (argument.is_object() && change.is_object()) {
      argument.update(change);
    } else {
      argument = change;
    }
  }
  return call;
}

Setting::Setting(const char* name, const std::string& value) : name_(name) {
  if (const char* before = std::getenv(name)) before_ = before;
  setenv(name, value.c_str(), 1);
}

Setting::~Setting() { before_ ? setenv(name_, before_->c_str(), 1) : unsetenv(name_); }

Outcome::Outcome(int status) : status(status) {
  if (const char* text = aclGetRecentErrMsg()) message = text;
}

// Linux on x86-64 and Arm passes doubles apart from the rest, gives each of those 64 bits, and lets a callee
// ignore what follows its own parameters. So one signature fits every function.
uint64_t call_exported(const std::string& name, std::vector<uint64_t> words, Numbers reals) {
  constexpr size_t kWords = 48;
  void* function = dlsym(RTLD_DEFAULT, name.c_str());
  if (!function || words.size() > kWords || reals.size() > 2) throw std::logic_error("cannot call " + name);
  words.resize(kWords);
  reals.resize(2);
  return call_with(function, reals, words, std::make_index_sequence<kWords>());
}

Bench::Bench(int device) : device_(device) {
  [[maybe_unused]] static const aclError once = aclInit(nullptr);
  aclGetRecentErrMsg();
  EXPECT_WORKS(aclrtSetDevice(device));
  EXPECT_WORKS(aclrtCreateStream(&stream));
}

// NOLINTNEXTLINE(bugprone-exception-escape): a function that is not exported should end the tests.
Bench::~Bench() {
  for (const auto& [destroy, handle] : owned_) call_exported(destroy, {handle});
  aclrtDestroyStreamForce(stream);
  aclrtResetDevice(device_);
}

void* Bench::allocate(size_t size) {
  if (size == 0) return nullptr;
  void* address = nullptr;
  EXPECT_WORKS(aclrtMalloc(&address, size, ACL_MEM_MALLOC_HUGE_FIRST));
  return address;
}

void* Bench::upload(const std::string& type, const Numbers& values) {
  void* address = nullptr;
  with_stored(type, [&]<class T>(T, aclDataType) {
    std::vector<T> stored(values.size());
    for (size_t i = 0; i < values.size(); ++i) stored[i] = static_cast<T>(static_cast<Widened<T>>(values[i]));
    const size_t size = stored.size() * sizeof(T);
    address = allocate(size);
    EXPECT_WORKS(
        aclrtMemcpy(address, size, static_cast<void*>(stored.data()), size, ACL_MEMCPY_HOST_TO_DEVICE));
  });
  return address;
}

Numbers Bench::download(const std::string& type, const void* address, size_t count) {
  Numbers values(count);
  with_stored(type, [&]<class T>(T, aclDataType) {
    std::vector<T> stored(count);
    const size_t size = count * sizeof(T);
    EXPECT_WORKS(
        aclrtMemcpy(static_cast<void*>(stored.data()), size, address, size, ACL_MEMCPY_DEVICE_TO_HOST));
    for (size_t i = 0; i < count; ++i) values[i] = static_cast<Widened<T>>(stored[i]);
  });
  return values;
}

// "at" puts it, "offset" elements in, on the memory of an earlier tensor.
uint64_t Bench::tensor(const std::string& name, const CannJson& spec) {
  const Sizes shape = spec["shape"];
  const Sizes strides = spec.value("strides", Sizes{});
  const int64_t count = stored_count(spec);
  Buffer buffer{spec};
  with_stored(spec["type"], [&](auto element, aclDataType type) {
    if (spec.contains("at")) {
      buffer.address = buffers.at(spec["at"]).address;
    } else if (spec.contains("seed") || spec.contains("values")) {
      buffer.address = upload(spec["type"], values_of(spec));
    } else {
      buffer.address = allocate(count * sizeof element);
    }
    if (spec.value("triangle", false)) write_triangle(buffer.address);
    const int64_t storage = spec.value("storage", count);
    buffer.handle =
        call_exported("aclCreateTensor", {word(shape.data()), shape.size(), static_cast<uint64_t>(type),
                                          word(strides.data()), spec.value("offset", 0U),
                                          spec.value("format", 2U), word(&storage), 1, word(buffer.address)});
  });
  return (buffers[name] = buffer).handle;
}

uint64_t Bench::own(const char* destroy, uint64_t handle) {
  return owned_.emplace_back(destroy, handle).second;
}

uint64_t Bench::handle(const std::string& name, const CannJson& spec) {
  if (spec.is_array()) {
    const Sizes values = spec;
    return own("aclDestroyIntArray",
               call_exported("aclCreateIntArray", {word(values.data()), values.size()}));
  }
  if (spec.contains("scalar")) {
    const float value = spec["scalar"];
    return own("aclDestroyScalar", call_exported("aclCreateScalar", {word(&value), ACL_FLOAT}));
  }
  if (spec.contains("earlier")) return buffers.at(spec["earlier"]).handle;
  const uint64_t made = tensor(name, spec);
  if (!spec.contains("list")) return own("aclDestroyTensor", made);
  return own("aclDestroyTensorList", call_exported("aclCreateTensorList", {word(&made), 1}));
}

Bench::Prepared Bench::prepare(const CannJson& call) {
  std::vector<uint64_t> words;
  Numbers reals;
  for (const auto& [name, spec] : call["arguments"].items()) {
    if (spec.is_number_float()) {
      reals.push_back(spec);
    } else if (spec.is_structured()) {
      words.push_back(handle(name, spec));
    } else if (spec.is_string()) {
      words.push_back(word(spec.get_ref<const std::string&>().c_str()));
    } else {
      words.push_back(spec.is_number() ? spec.get<int64_t>() : spec.is_boolean() && spec.get<bool>());
    }
  }
  Prepared prepared;
  words.insert(words.end(), {word(&prepared.workspace_size), word(&prepared.executor)});
  prepared.status =
      call_exported("aclnn" + call["operator"].get<std::string>() + "GetWorkspaceSize", words, reals);
  return prepared;
}

int Bench::launch(const std::string& name, const Prepared& prepared, void* workspace) const {
  return call_exported("aclnn" + name,
                       {word(workspace), prepared.workspace_size, prepared.executor, word(stream)});
}

int Bench::queue(const CannJson& call) {
  const Prepared prepared = prepare(call);
  return prepared.status ? prepared.status
                         : launch(call["operator"], prepared, allocate(prepared.workspace_size));
}

int Bench::run(const CannJson& call) {
  const int status = queue(call);
  return status ? status : synchronize();
}

Numbers Bench::read(const std::string& name) {
  const Buffer& buffer = buffers.at(name);
  return download(buffer.spec["type"], buffer.address, stored_count(buffer.spec));
}

// A float may be off by one rounding to its type, and by what another order of fp32 sums does.
void Bench::expect_results(const CannJson& call) {
  const std::map<std::string, double> roundings = {{"bf16", 0x1p-8}, {"f16", 0x1p-11}, {"f32", 0x1p-24}};
  for (const auto& [name, spec] : call["arguments"].items()) {
    if (!spec.contains("expected")) continue;
    const Numbers expected = spec["expected"];
    const Numbers actual = read(name);
    const bool is_exact = !roundings.contains(spec["type"]) || spec.contains("exact");
    double peak = 0;
    for (const double value : expected) peak = std::max(peak, std::abs(value));
    for (size_t i = 0; i < expected.size(); ++i) {
      const double wanted = static_cast<float>(expected[i]);
      const double bound = is_exact ? 0 : roundings.at(spec["type"]) * std::abs(wanted) + 0x1p-20 * peak;
      ASSERT_NEAR(actual.at(i), wanted, bound) << name << "[" << i << "]";
    }
    for (size_t i = expected.size(); i < actual.size(); ++i) {
      ASSERT_TRUE(std::isnan(actual[i]) || actual[i] == -1) << name << "[" << i << "] was written";
    }
  }
}

void on_devices(int ranks, const std::function<void(Bench&, HcclComm, int rank)>& body) {
  HcclRootInfo root;
  const Bench first;
  EXPECT_WORKS(HcclGetRootInfo(&root));
  std::vector<std::jthread> threads(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    threads[rank] = std::jthread([&, rank] {
      Bench bench(rank);
      HcclComm comm = nullptr;
      EXPECT_WORKS(HcclCommInitRootInfo(ranks, &root, rank, &comm));
      body(bench, comm, rank);
      HcclCommDestroy(comm);
    });
  }
}

}  // namespace moraine::testing
