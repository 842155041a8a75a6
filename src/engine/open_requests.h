#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "engine/request.h"

namespace tenon {

// The requests that have not had their last update, so that any thread can end them when the engine's cannot.
class OpenRequests {
 public:
  // Takes the request's sink, and gives it one that falls silent once the request has been ended from here.
  void open(RequestId id, Request& request);

  // Returns those that it ended. A request whose sink is running is passed over.
  std::vector<RequestId> end_all(FinishReason reason, const std::string& error);

  // For a log line. It never holds a prompt.
  std::string labels_of(std::span<const RequestId> ids) const;

 private:
  struct Entry {
    std::string label;
    std::mutex mutex;
    RequestSink sink;  // empty once it has had its last call
  };

  // With the entry's mutex held.
  Flow deliver(RequestId id, Entry& entry, RequestUpdate&& update);

  mutable std::mutex mutex_;
  std::map<RequestId, std::shared_ptr<Entry>> entries_;
};

}  // namespace tenon
