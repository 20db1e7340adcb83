#include "cli/parsing/problems.h"

#include <algorithm>
#include <utility>

namespace moraine::cli {

void Problems::add_misuse(std::string problem) {
  if (std::ranges::count(problems_, problem) == 0) problems_.push_back(std::move(problem));
  has_misuse_ = true;
}

void Problems::add_failure(std::string problem) { problems_.push_back(std::move(problem)); }

void Problems::attempt(const std::string& subject, const std::function<void()>& step) {
  try {
    step();
  } catch (const UsageError& error) {
    add_misuse(subject + error.what());
  } catch (const Error& error) {
    add_failure(error.what());
  }
}

void Problems::throw_if_any() const {
  if (problems_.empty()) return;
  std::string text = problems_.front();
  if (problems_.size() > 1) {
    text = fmt::format("the command line has {} problems:", problems_.size());
    for (size_t i = 0; i < problems_.size(); ++i) text += fmt::format(" ({}) {}", i + 1, problems_[i]);
  }
  if (has_misuse_) throw UsageError("{}", text);
  throw Error("{}", text);
}

}  // namespace moraine::cli
