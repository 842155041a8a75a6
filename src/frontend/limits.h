#pragma once

#include <cstddef>

// What one request may ask for, so that it cannot take the time that others need. HostPool bounds its memory.
// docs/api.md lists these.
namespace tenon {

constexpr int kMaxChoicesPerPrompt = 128;
constexpr size_t kMaxSequences = 2048;  // prompts times n
// Every sequence gets its own copy of its prompt and of the id lists among its sampling fields.
constexpr size_t kMaxCopiedIds = size_t{1} << 24;
// Stop strings are matched on the engine's thread, at every byte of every sequence.
constexpr size_t kMaxStopStrings = 64;
constexpr size_t kMaxBadWords = 1024;
constexpr size_t kMaxPhraseBytes = 1024;  // a stop string, a bad word, a salt, a role or an id
constexpr size_t kMaxTemplateArguments = 256;
// A template is rendered with its arguments, and with the query, once for each text that is pooled.
constexpr size_t kMaxRepeatedBytes = size_t{16} << 20;

}  // namespace tenon
