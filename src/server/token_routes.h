#pragma once

#include <memory>
#include <vector>

#include "frontend/field.h"
#include "frontend/frontend.h"
#include "frontend/prompt/downloads.h"
#include "server/http.h"

namespace tenon {

// A request to /tokenize or /detokenize, checked and brought down to ids.
struct TokenCall {
  enum class Wanted { kIds, kIdsAndNames, kText };

  std::vector<TokenId> ids;
  Wanted wanted;
};

// These throw RequestError or PoolIsBusy.
TokenCall read_tokenize_call(const Frontend& frontend, const Field& request, const Downloads* downloads,
                             WorkLease& lease);
TokenCall read_detokenize_call(const Frontend& frontend, const Field& request);
std::unique_ptr<PendingResponse> start_reply(const Frontend& frontend, TokenCall call,
                                             std::shared_ptr<WorkLease> lease);

}  // namespace tenon
