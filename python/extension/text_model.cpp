#include "extension/text_model.h"

#include <atomic>
#include <future>
#include "base/machine.h"
#include "frontend/document.h"

namespace tenon::python {
namespace {

constexpr size_t kWorthAThread = 16384;  // bytes or tokens, which take about a millisecond

template <typename Item, typename Work>
auto map_on_cores(const std::vector<Item>& items, const Work& work) {
  size_t size = 0;
  for (const Item& item : items) size += item.size();
  const size_t wanted = std::min(size / kWorthAThread, items.size());
  const size_t threads = wanted > 1 ? std::min<size_t>(wanted, usable_cores()) : 1;
  std::vector<std::invoke_result_t<Work, const Item&>> results(items.size());
  std::atomic<size_t> next = 0;
  const auto take_turns = [&] {
    for (size_t i = next++; i < items.size(); i = next++) results[i] = work(items[i]);
  };
  std::vector<std::future<void>> others;
  while (others.size() + 1 < threads) others.push_back(std::async(std::launch::async, take_turns));
  take_turns();
  for (std::future<void>& other : others) other.get();
  return results;
}

}  // namespace

TextModel::TextModel(Session& session) : folder_(session.tokenizer_folder()) {
  const Session::Use use(session);
  const Frontend& frontend = use.frontend();
  frontend.tokenizer_for("get_tokenizer");
  tokenizer_ = std::make_unique<const Tokenizer>(folder_);
  if (frontend.has_chat_template()) chat_template_ = frontend.chat_template_for("");
}

TextModel::TextModel(std::filesystem::path folder, const std::optional<std::string>& source)
    : folder_(std::move(folder)),
      tokenizer_(std::make_unique<const Tokenizer>(folder_)),
      chat_template_(ChatTemplate::load(folder_, source)) {}

std::vector<std::vector<TokenId>> TextModel::encode_all(const std::vector<std::string>& texts,
                                                        bool add_special_tokens) const {
  return map_on_cores(texts,
                      [&](const std::string& text) { return tokenizer_->encode(text, add_special_tokens); });
}

std::vector<std::string> TextModel::decode_all(const std::vector<std::vector<TokenId>>& texts,
                                               bool skip_special_tokens) const {
  return map_on_cores(
      texts, [&](const std::vector<TokenId>& ids) { return tokenizer_->decode(ids, {skip_special_tokens}); });
}

std::string TextModel::render(const std::string& variables, bool continue_final_message,
                              const std::optional<std::string>& source) const {
  const std::optional<ChatTemplate> chosen = source ? ChatTemplate::load(folder_, source) : chat_template_;
  if (!chosen)
    throw RequestError("chat_template", "this model has no chat template; give one as chat_template");
  return chosen->render(Document(variables, "The conversation").root().json(), continue_final_message);
}

}  // namespace tenon::python
