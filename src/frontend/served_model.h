#pragma once

#include <memory>
#include <string>

namespace tenon {

class Adapter;

// What a request's `model` stands for. A request that holds one keeps its adapter, whatever is unloaded.
struct ServedModel {
  std::string name;                        // for replies
  std::shared_ptr<const Adapter> adapter;  // null for the model as it is
};

}  // namespace tenon
