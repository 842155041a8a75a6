#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>
#include "graph/program.h"

namespace tenon {

// What the planner and the engine need to know of an op, whatever runs it.
struct OpDescription {
  enum class Exchange : uint8_t {
    kLocal,
    kColumns,  // among a stage's ranks, each of which gives some columns of every row
    kRows,     // or some whole rows
    kSend,
    kReceive,
  };

  std::string_view name;
  std::vector<TensorId> tensors;  // all that it reads or writes

  // In multiply-adds: for each of a step's tokens, and for each earlier position of that token's sequence.
  int64_t token_cost = 0;
  int64_t position_cost = 0;

  Exchange exchange = Exchange::kLocal;
  TensorId given = kNone;  // to the exchange
  TensorId taken = kNone;  // from it

  std::span<const std::byte> constants;  // which it carries in itself

  bool is_collective() const { return exchange == Exchange::kColumns || exchange == Exchange::kRows; }
};

OpDescription describe(const Program& program, const Op& op);

}  // namespace tenon
