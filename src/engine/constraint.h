#pragma once

#include <memory>

#include "base/token_mask.h"

namespace moraine {

// What an output may go on with, at one point of it. It never changes, so the choices of a request and their
// drafts branch from it freely. Once its request is submitted, only the engine's thread uses it.
class Constraint {
 public:
  virtual ~Constraint() = default;

  // With the stop tokens that may end the output here. An Error fails the request.
  virtual TokenMask allowed() const = 0;

  // Whether any token may follow, so that the draw needs no mask.
  virtual bool allows_all() const { return false; }

  // Null if the output cannot go on after the token.
  virtual std::shared_ptr<const Constraint> after(Token token) const = 0;
};

}  // namespace moraine
