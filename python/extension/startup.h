#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace tenon::python {

class Session;

// Downloading, and loading or planning, on a thread that Python can walk away from.
class Startup {
 public:
  // `arguments` are as after `tenon serve`. These throw UsageError for wrong flags.
  static Startup load(const std::vector<std::string>& arguments);
  static Startup plan(const std::vector<std::string>& arguments);

  // Whether it has ended.
  bool wait(double seconds) const;
  // The bytes of weights that have been loaded, and their total; both are 0 until loading begins.
  std::pair<uint64_t, uint64_t> progress() const;
  // It stops as soon as it can, and drops what it has made.
  void abandon();

  // Once it has ended, one of these gives the result or throws the failure.
  std::shared_ptr<Session> session();
  std::pair<std::string, std::string> report();  // as JSON, and as text

 private:
  struct State;
  explicit Startup(std::function<void(State&)> work);

  std::shared_ptr<State> state_;
};

}  // namespace tenon::python
