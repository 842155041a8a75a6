#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <string_view>
#include "frontend/host_pool.h"
#include "frontend/served_model.h"

namespace tenon {

class Downloads;
class Frontend;
struct GenerationRequest;

namespace grammar {
class Compilation;
}

// Tells a request's owner to look at it again. Any thread may call it.
using Waker = std::function<void()>;

// A request on its way to the engine. It may have to wait for room in the host pool, for its files and for
// its grammar. It holds no thread and nothing that it has prepared while it waits, so each attempt starts
// afresh. One thread at a time may use it.
class Admission {
 public:
  // `wake` is called whenever a wait ends.
  Admission(HostPool& pool, Waker wake);
  ~Admission();
  Admission(const Admission&) = delete;
  Admission& operator=(const Admission&) = delete;

  // Runs `submit`, and passes on its errors. False if it has to wait: try again once is_waiting() is false.
  bool attempt(const std::function<void()>& submit);
  bool is_waiting() const;
  // Whether it has ever waited for the host pool.
  bool has_queued() const { return has_queued_; }

  // What `name` stands for. The first attempt decides, so an adapter may be unloaded while the request waits.
  // Throws NotFound.
  const ServedModel& choose_model(const Frontend& frontend, std::string_view name);
  const ServedModel& model() const { return model_; }

  // These two are for `submit`, which they end by throwing if what they ask for is not there yet.
  // Null if `find_urls` gives none.
  const Downloads* require_downloads(const Frontend& frontend,
                                     const std::function<std::vector<std::string>()>& find_urls);
  void require_grammar(const Frontend& frontend, const GenerationRequest& request);

  const std::shared_ptr<WorkLease>& lease() const { return lease_; }
  const Waker& waker() const { return wake_; }

 private:
  const Waker wake_;
  const std::shared_ptr<WorkLease> lease_;
  std::unique_ptr<Downloads> downloads_;
  std::shared_ptr<grammar::Compilation> compilation_;
  ServedModel model_;  // without a name until it is chosen
  bool has_queued_ = false;
};

}  // namespace tenon
