#pragma once

#include <map>
#include <string>
#include <string_view>
#include "base/error.h"

namespace tenon {

// What the caller calls the places of a chat request that was made from its own.
class FieldNames {
 public:
  // It holds for all that lies inside `chats` too, unless that has a name of its own.
  void add(std::string chats, std::string callers) {
    names_.insert_or_assign(std::move(chats), std::move(callers));
  }

  // Without the names of single messages, parts and tools, of which there may be many.
  FieldNames without_items() const;

  // An error about the chat request, as one about the caller's.
  RequestError reword(std::string_view field, std::string_view message) const;

  template <typename Action>
  auto rewording(const Action& action) const {
    try {
      return action();
    } catch (const RequestError& error) {
      throw reword(error.field(), error.what());
    }
  }

 private:
  std::string name_of(std::string_view path) const;

  std::map<std::string, std::string, std::less<>> names_;
};

}  // namespace tenon
