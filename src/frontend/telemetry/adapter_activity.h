#pragma once

#include <list>
#include <mutex>
#include <string>

namespace tenon {

// Which adapters have requests under way. Any thread may use it.
class AdapterActivity {
  struct Request {
    std::string adapter;
    bool is_running = false;
  };

 public:
  // One request, which waits until start(). It must not outlive its AdapterActivity.
  class Use {
   public:
    Use(AdapterActivity& activity, std::string adapter);
    ~Use();
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;

    void start();

   private:
    AdapterActivity& activity_;
    std::list<Request>::iterator request_;
  };

  // The adapters of the requests that run, or of those that wait, with commas between them.
  std::string names(bool running) const;

 private:
  mutable std::mutex mutex_;
  std::list<Request> requests_;
};

}  // namespace tenon
