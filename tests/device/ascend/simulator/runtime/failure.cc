#include "device/ascend/simulator/runtime/failure.h"

namespace moraine::simulator {
namespace {

thread_local std::string recent_message;

}  // namespace

Word::Word(const Dims& dims) : text("[") {
  for (const int64_t size : dims) text += (text.size() > 1 ? ", " : "") + std::to_string(size);
  text += "]";
}

Word::Word(aclDataType type) {
  switch (type) {
    case ACL_FLOAT: text = "FLOAT32"; break;
    case ACL_FLOAT16: text = "FLOAT16"; break;
    case ACL_BF16: text = "BFLOAT16"; break;
    case ACL_INT8: text = "INT8"; break;
    case ACL_UINT8: text = "UINT8"; break;
    case ACL_INT32: text = "INT32"; break;
    case ACL_INT64: text = "INT64"; break;
    case ACL_UINT64: text = "UINT64"; break;
    case ACL_BOOL: text = "BOOL"; break;
    default: text = "type " + std::to_string(type);
  }
}

std::string join(std::initializer_list<Word> words) {
  std::string text;
  for (const Word& word : words) text += word.text;
  return text;
}

void fail(int status, std::initializer_list<Word> words) { throw Failure(status, join(words)); }

void lacks(const Word& what) { fail(kBadArgument, {"the stand-in lacks ", what}); }

int guarded(const char* function, int bad_argument, const std::function<void()>& body) {
  try {
    body();
    return ACL_SUCCESS;
  } catch (const Failure& failure) {
    recent_message = join({function, ": ", failure.what()});
    return failure.status == kBadArgument ? bad_argument : failure.status;
  } catch (const std::exception& error) {
    recent_message = join({function, ": ", error.what()});
    return ACL_ERROR_RT_INTERNAL_ERROR;
  }
}

// Reading the message clears it.
EXPORTED const char* aclGetRecentErrMsg() {
  thread_local std::string handed_out;
  handed_out = std::exchange(recent_message, {});
  return handed_out.empty() ? nullptr : handed_out.c_str();
}

}  // namespace moraine::simulator
