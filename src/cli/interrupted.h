#pragma once

#include <string_view>
#include "base/error.h"

namespace tenon::cli {

// A signal has stopped a command, which exits with 128 and its number.
class Interrupted : public Error {
 public:
  Interrupted(int signal, std::string_view message) : Error("{}", message), signal_(signal) {}
  int signal() const { return signal_; }

 private:
  int signal_;
};

}  // namespace tenon::cli
