#include "server/agents/responses.h"

namespace tenon {
namespace {

class StoredReply final : public PendingResponse {
 public:
  StoredReply(std::shared_ptr<const ResponseStore::Entry> entry, std::shared_ptr<WorkLease> lease)
      : entry_(std::move(entry)), lease_(std::move(lease)) {}

  bool poll() override { return true; }
  void cancel() override {}

  HttpResponse read() override {
    std::string piece;
    while (next_ < entry_->body.size() && piece.size() < kPieceBytes) piece += entry_->body[next_++];
    return {.body = std::move(piece), .complete = next_ == entry_->body.size()};
  }

 private:
  std::shared_ptr<const ResponseStore::Entry> entry_;
  std::shared_ptr<WorkLease> lease_;
  size_t next_ = 0;
};

}  // namespace

// Another key's response is as unknown as one that never was.
std::shared_ptr<const ResponseStore::Entry> find_response(ResponseStore& store, size_t owner,
                                                          std::string_view id, const std::string& field) {
  if (auto entry = store.find(owner, id)) return entry;
  throw NotFound(
      field,
      "There is no response {:.100}. It was not stored, or was deleted, or has made room for newer ones", id);
}

Answer answer_from_store(ResponseStore& store, const HttpRequest& request, std::string_view id) {
  auto entry = find_response(store, request.api_key.value(), id, "response_id");
  if (request.method == "GET") {
    request.admission->lease()->keep({.firm = kReplyBytes}, "");
    return std::make_unique<StoredReply>(std::move(entry), request.admission->lease());
  }
  store.erase(*request.api_key, id);
  JsonWriter json;
  json.begin_object().member("id", id).member("object", "response.deleted").member("deleted", true);
  return HttpResponse{.body = json.end_object().take()};
}

}  // namespace tenon
