#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>
#include "frontend/pooling/pooling_request.h"
#include "server/reply_format.h"
#include "server/vector_encoding.h"

namespace tenon {

enum class PoolingRoute : uint8_t { kEmbeddings, kPooling, kClassify, kScore, kRerank };

// A request to one of those routes, checked and tokenized.
struct PoolingCall {
  PoolingRoute route;
  PoolingRequest pooling;
  ReplyOptions reply;
  VectorEncoding encoding;
  size_t top_n = SIZE_MAX;
  std::vector<std::string> documents;  // those that a reranking is to return
};

// `downloads` has the media of `messages`. Throws RequestError or PoolIsBusy.
PoolingCall read_pooling_call(const Frontend& frontend, PoolingRoute route, const Field& request,
                              const Downloads* downloads, ReplyOptions reply, WorkLease& lease);

}  // namespace tenon
