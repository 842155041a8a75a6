#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>

#include "hub/http.h"
#include "hub/listing.h"
#include "hub/settings.h"

namespace tenon::hub {

// A failure that may pass by itself: a lost connection, a time-out, an overloaded server.
class TransientError : public ModelError {
 public:
  TransientError(std::string_view message, std::chrono::seconds retry_after = {})
      : ModelError("{}", message), retry_after_(retry_after) {}

  std::chrono::seconds retry_after() const { return retry_after_; }

 private:
  std::chrono::seconds retry_after_;
};

// Repeats `action` with growing pauses while it throws TransientError. It gives up after a few failures in a
// row during which `headway`, if given, reached no new height.
void with_retries(const Settings& settings, const std::function<void()>& action,
                  const std::function<uint64_t()>& headway = {});

// One model on the hub. Every failure is a ModelError that tells the user what to do.
class RemoteModel {
 public:
  RemoteModel(const Settings& settings, std::string model);

  // One attempt.
  std::string commit_of(const std::string& revision, std::chrono::milliseconds timeout);

  Listing list_files(const std::string& commit);

  // One attempt. The server may ignore `first_byte`, and answer 200 instead of 206.
  void read(const std::string& commit, const std::string& name, uint64_t first_byte, const BodySink& sink);

 private:
  // `subject` is what a 404 for something inside the repository would be about.
  HttpResponse get(HttpRequest request, const std::string& subject, const BodySink& sink = {});
  [[noreturn]] void refuse(const HttpResponse& response, const std::string& subject) const;
  ModelError gated() const;
  ModelError not_a_hub(const Error& cause) const;

  const Settings& settings_;
  std::string model_;
  std::string shown_endpoint_;
  HttpClient http_;
};

}  // namespace tenon::hub
