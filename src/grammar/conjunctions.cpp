#include "grammar/conjunctions.h"

#include <algorithm>

namespace tenon::grammar {
namespace {

constexpr int kMaxBranches = 200'000;
// How far into two objects to look for a property that tells them apart.
constexpr int kTagDepth = 2;

void narrow(Conjunction& conjunction, const Conjunction& other) {
  conjunction.members.insert(conjunction.members.end(), other.members.begin(), other.members.end());
  conjunction.types &= other.types;
}

bool have_other_literals(const Schema* a, const Schema* b) {
  return a->literals && b->literals && std::ranges::none_of(*a->literals, [&](const std::string& text) {
           return b->literals->contains(text);
         });
}

bool mentions(const Conjunction& object, const std::string& name) {
  return std::ranges::any_of(object.members, [&](const Schema* member) {
    return member->property(name) != nullptr || !member->pattern_properties.empty() ||
           std::ranges::count(member->required, name) > 0;
  });
}

}  // namespace

bool Conjunction::is_open() const {
  return std::ranges::none_of(members, &Schema::lists_keys) ||
         std::ranges::any_of(members, [](const Schema* member) {
           return member->additional_properties != nullptr || member->unevaluated_properties != nullptr;
         });
}

void Conjunctions::for_each(const Schemas& schemas, const Visit& visit) {
  Partial partial;
  for (const Schema* schema : schemas) add(schema, partial);
  branch_out(std::move(partial), visit);
}

// What a schema builds on comes before it, and so do the properties of that.
void Conjunctions::add(const Schema* schema, Partial& partial) {
  if (std::ranges::count(partial.members, schema) > 0) return;
  for (const Schema* part : schema->all_of) add(part, partial);
  partial.members.push_back(schema);
  partial.types &= schema->types;
  partial.numbers.narrow_to(schema->numbers);
  if (partial.numbers.is_empty()) partial.types &= all_but(kNumber);
  for (const Choice& choice : schema->choices) partial.open_choices.push_back(&choice);
  for (const Schema* excluded : schema->none_of) add(store_.opposite(excluded), partial);
}

void Conjunctions::branch_out(Partial partial, const Visit& visit) {
  if (partial.types == 0) return;
  if (partial.open_choices.empty()) return visit(partial);
  const Choice& choice = *partial.open_choices.front();
  partial.open_choices.erase(partial.open_choices.begin());
  for (size_t index = 0; index < choice.branches.size(); ++index) {
    if (++branches_ > kMaxBranches)
      throw GrammarError("its unions and conditions combine in over {} ways", kMaxBranches);
    Partial taken = partial;
    add(choice.branches[index], taken);
    Partial alone = taken;
    for (size_t other = 0; choice.is_exclusive && taken.types != 0 && other < choice.branches.size();
         ++other) {
      if (other != index) exclude(choice.branches[other], taken, alone);
    }
    branch_out(std::move(alone), visit);
  }
}

// Keeps values from satisfying another branch of a oneOf too. Its opposite would always do, but that has many
// alternatives, and most branches differ plainly.
void Conjunctions::exclude(const Schema* other, const Partial& taken, Partial& partial) {
  const Conjunction& theirs = essentials_of(other);
  Types common = common_types(taken, theirs, 0);
  for (const Schema* member : theirs.members) {
    for (const std::string& name : member->required) {
      if ((common & kObject) == 0 || taken.is_open() || mentions(taken, name)) continue;
      add(store_.without_property(name), partial);
      common &= all_but(kObject);
    }
  }
  if (common == 0) return;
  const Schema& unlike = store_.add({.types = common, .none_of = {other}});
  add(&store_.add({.choices = {{{store_.of_types(all_but(common)), &unlike}}}}), partial);
}

// Some of what a schema asserts, without taking any branch.
const Conjunction& Conjunctions::essentials_of(const Schema* schema) {
  if (const auto known = essentials_.find(schema); known != essentials_.end()) return known->second;
  Conjunction essentials{{schema}, schema->types};
  for (const Schema* part : schema->all_of) narrow(essentials, essentials_of(part));
  for (const Choice& choice : schema->choices) {
    Types of_any = 0;
    for (const Schema* branch : choice.branches) of_any |= essentials_of(branch).types;
    essentials.types &= of_any;
  }
  std::ranges::sort(essentials.members);
  essentials.members.erase(std::ranges::unique(essentials.members).begin(), essentials.members.end());
  return essentials_[schema] = std::move(essentials);
}

Conjunction Conjunctions::property_of(const Conjunction& object, const std::string& name) {
  Conjunction property;
  for (const Schema* member : object.members) {
    const Schema* own = member->property(name);
    if (own == nullptr && member->pattern_properties.empty()) own = member->additional_properties;
    if (own != nullptr) narrow(property, essentials_of(own));
  }
  return property;
}

// The types of which some value may satisfy both.
Types Conjunctions::common_types(const Conjunction& a, const Conjunction& b, int depth) {
  Types common = a.types & b.types;
  for (const Schema* ours : a.members) {
    if (std::ranges::any_of(b.members,
                            [&](const Schema* theirs) { return have_other_literals(ours, theirs); }))
      return 0;
  }
  const auto tells_apart = [&](const std::string& name) {
    return common_types(property_of(a, name), property_of(b, name), depth + 1) == 0;
  };
  const auto has_tag = [&](const Schema* member) {
    return std::ranges::any_of(member->required, tells_apart);
  };
  if ((common & kObject) != 0 && depth < kTagDepth &&
      (std::ranges::any_of(a.members, has_tag) || std::ranges::any_of(b.members, has_tag))) {
    common &= all_but(kObject);
  }
  return common;
}

}  // namespace tenon::grammar
