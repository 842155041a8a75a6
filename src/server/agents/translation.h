#pragma once

#include <nlohmann/json.hpp>
#include <string_view>
#include "frontend/field.h"
#include "server/agents/field_names.h"

namespace tenon {

// A chat request that is put together from a request to another route. Each `origin` is the caller's field,
// which errors are to name. The functions throw RequestError.
class Translation {
 public:
  // Copies the fields that mean the same on every route. `conversation` is what `body` calls its messages.
  Translation(const Field& body, const std::string& conversation);

  Field chat() const { return Field(chat_); }
  const FieldNames& names() const { return names_; }
  FieldNames& names() { return names_; }

  // Gives chat's field `name` the value of `origin`, if it has one.
  void copy(const std::string& name, const Field& origin);
  void set(const std::string& name, Json value, const Field& origin);
  void set_template_argument(const std::string& name, Json value);
  void set_max_tokens(const Field& origin);
  // `format` has a `schema`.
  void set_schema(const Field& format);
  void force_tool(const Field& name);

  // `tool` has a name, and perhaps a description and `strict`.
  void add_tool(const Field& tool, const Field& parameters);

  void begin_message(std::string_view role, const Field& origin);
  // Begins one only if the last has another role.
  void join_message(std::string_view role, const Field& origin);
  void begin_tool_result(const Field& call_id, const Field& origin);
  // Has the model go on with the last message, if that is its own and holds only text.
  void continue_last_message(const Field& origin);

  // These add to the last message.
  void add_text(std::string_view text);
  void add_media(std::string_view type, Json source, const Field& origin);
  void add_reasoning(std::string_view text);
  void add_call(const Field& id, const Field& name, Json arguments);

 private:
  Json& last_message() { return chat_["messages"].back(); }
  Json& parts();

  Json chat_;
  FieldNames names_;
};

// An object's `type`, or `usual` if it has none.
std::string_view type_of(const Field& object, std::string_view usual);

// Refuses an object for its `type`.
[[noreturn]] void refuse_type(const Field& object, std::string_view supported);

}  // namespace tenon
