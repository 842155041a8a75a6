#pragma once

#include <cstddef>
#include <cstdint>

// A template comes with a downloaded model and its variables come from a client, so neither is trusted.
namespace tenon::jinja {

constexpr size_t kMiB = size_t{1} << 20;

constexpr size_t kMaxSourceBytes = kMiB;
// Blocks and brackets inside one another.
constexpr int kMaxNesting = 100;
// Operators, filters and attributes applied one after another.
constexpr int kMaxExpressionHeight = 400;

// A step is a statement, an operator, an element visited, or kBytesPerStep bytes copied or searched.
constexpr uint64_t kMaxSteps = 100'000'000;
constexpr size_t kBytesPerStep = 32;
// The output, and each string on the way to it.
constexpr size_t kMaxTextBytes = 32 * kMiB;
constexpr size_t kMaxMemoryBytes = 256 * kMiB;
// Blocks, expressions and values being worked on at once. A macro that calls itself takes four or more.
constexpr int kMaxDepth = 1000;
// The limit of jinja2's sandbox.
constexpr int64_t kMaxRange = 100'000;

}  // namespace tenon::jinja
