#pragma once

#include <span>
#include <string_view>

#include "extension/attachment.h"
#include "extension/session.h"
#include "frontend/generation_request.h"
#include "frontend/pooling/pooling_request.h"
#include "frontend/prompt/media_parts.h"

// Reads a call from Python with the readers of the HTTP routes. The functions throw RequestError.
namespace tenon::python {

// What can be told about sampling fields without a model.
void check_sampling(std::string_view fields);

class Call {
 public:
  // `body` has the fields of a completion, or `messages`. Its arguments must outlive it.
  Call(Session& session, const Frontend& frontend, Field body, std::span<const Attachment> attachments);

  // What has to be fetched before read().
  std::vector<std::string> urls() const;

  // A conversation's prompt keeps its text. It throws PoolIsBusy too.
  GenerationRequest read(const Downloads* downloads, WorkLease& lease) const;

  // Whether the body has `pooling`, and so is for read_pooling(). If it has `data_1`, it asks for scores.
  bool pools() const { return body_["pooling"].present(); }
  bool scores() const { return body_["data_1"].present(); }
  PoolingRequest read_pooling(WorkLease& lease) const;

 private:
  void read_names(GenerationRequest& request) const;
  PoolingRequest read_pairs(WorkLease& lease) const;
  Prompt read_speech_prompt(WorkLease& lease) const;
  Prompt read_plain_prompt(WorkLease& lease) const;
  Prompt read_chat_prompt(const Downloads* downloads, WorkLease& lease) const;
  RequestMedia read_attachments(WorkLease& lease) const;

  Session& session_;
  const Frontend& frontend_;
  Field body_;
  std::span<const Attachment> attachments_;
};

}  // namespace tenon::python
