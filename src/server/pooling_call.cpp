#include "server/pooling_call.h"

#include <array>
#include <utility>

namespace tenon {
namespace {

// Each version of vLLM has had its own names for the two sides.
PoolingRequest read_score(const Frontend& frontend, const Field& request, WorkLease& lease) {
  constexpr auto kSides = std::to_array<std::pair<const char*, const char*>>(
      {{"queries", "documents"}, {"queries", "items"}, {"data_1", "data_2"}, {"text_1", "text_2"}});
  for (const auto& [first, second] : kSides) {
    if (!request[first] || !request[second]) continue;
    const std::vector<ScoredText> queries = read_scored_texts(request[first]);
    return read_scoring_request(frontend, request, queries, read_scored_texts(request[second]), lease);
  }
  throw RequestError("queries", "The request must have queries and documents, or text_1 and text_2");
}

void read_rerank(const Frontend& frontend, const Field& request, WorkLease& lease, PoolingCall& call) {
  if (request["query"].is_array()) request["query"].reject_type("a string");
  const std::vector<ScoredText> query = read_scored_texts(request["query"]);
  const std::vector<ScoredText> documents = read_scored_texts(request["documents"]);
  const int top_n = request["top_n"].get<int>().value_or(0);
  if (top_n < 0) request["top_n"].reject_type("at least 1, or 0 for all");
  if (top_n > 0) call.top_n = top_n;
  call.pooling = read_scoring_request(frontend, request, query, documents, lease);
  if (!request["return_documents"].get<bool>().value_or(true)) return;
  for (const ScoredText& document : documents) {
    lease.add(document.text.size(), "documents");
    call.documents.emplace_back(document.text);
  }
}

}  // namespace

PoolingCall read_pooling_call(const Frontend& frontend, PoolingRoute route, const Field& request,
                              const Downloads* downloads, ReplyOptions reply, WorkLease& lease) {
  constexpr std::array kIdPrefixes{"embd-", "pooling-", "classify-", "score-", "score-"};
  PoolingCall call{.route = route, .reply = std::move(reply)};
  call.reply.id.insert(0, kIdPrefixes.at(static_cast<size_t>(route)));
  if (route == PoolingRoute::kRerank) {
    read_rerank(frontend, request, lease, call);
  } else if (route == PoolingRoute::kScore) {
    call.pooling = read_score(frontend, request, lease);
  } else {
    const PoolingTask task = route == PoolingRoute::kEmbeddings ? PoolingTask::kEmbed
                             : route == PoolingRoute::kClassify
                                 ? PoolingTask::kClassify
                                 : read_pooling_task(frontend, request["task"]);
    if (route != PoolingRoute::kClassify) call.encoding = VectorEncoding::read(request);
    call.pooling = read_pooling_fields(frontend, request, task);
    call.pooling.generation.prompts = read_pooling_inputs(frontend, request, downloads, lease);
  }
  return call;
}

}  // namespace tenon
