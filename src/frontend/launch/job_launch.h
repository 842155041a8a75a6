#pragma once

#include <memory>
#include <span>
#include <string>

#include "comm/job/job.h"
#include "frontend/launch/model_folders.h"

// Starting as one of several processes. Only the first reads the flags; it sends the others all that they
// resolve to, as one value.
namespace tenon {

// Null, with no plug-in loaded, unless a launcher has started this process among others. It comes before
// anything that starts threads. Throws UsageError.
std::unique_ptr<Job> join_job(std::span<const std::string> arguments);

// The rest of the life of a process that is not the first.
[[noreturn]] void follow_job(Job& job);

// For EngineOptions::hosts. Empty outside a job.
std::vector<std::string> hosts_of_job();

// In the first process, once it has found its files. A job has one engine, so a second call throws
// UsageError.
void send_configuration(Job& job, const ServeSettings& settings, const ModelFolders& found);

// Throws UsageError, with the command to use instead, for vLLM's way of starting each host by hand.
void refuse_node_flags(std::span<const GivenFlag> given);

}  // namespace tenon
