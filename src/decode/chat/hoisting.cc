#include "decode/chat/hoisting.h"

#include <iterator>
#include <set>
#include <string>
#include <vector>

namespace reprise::decode::jinja {
namespace {

class BlockNames {
 public:
  explicit BlockNames(const BlockNames* outer) : outer_(outer) {}

  void Hoist(Node* body) {
    Walk(body, /*conditional=*/false);
    for (Node* node : inner_) {
      BlockNames block(this);
      std::vector<Node>& parts = node->children;
      if (node->syntax == Syntax::kFor) {
        block.Walk(&parts[0], false);
        block.Hoist(&parts[3]);
        BlockNames(this).Hoist(&parts[4]);
        continue;
      }
      for (size_t i = 0; i + 1 < parts.size(); ++i) {  // A macro's parameters.
        block.mentioned_.insert(parts[i].text);
        block.Walk(&parts[i], false);
      }
      block.Hoist(&parts.back());
    }
    body->children.insert(body->children.begin(), std::make_move_iterator(resets_.begin()),
                          std::make_move_iterator(resets_.end()));
  }

 private:
  bool Knows(const std::string& name) const {
    return mentioned_.count(name) > 0 || (outer_ != nullptr && outer_->Knows(name));
  }

  void Store(const std::string& name, bool conditional) {
    if (!conditional && !Knows(name)) {
      resets_.push_back(
          {Syntax::kSet, "", {{Syntax::kName, name, {}}, {Syntax::kUndefined, name, {}}}});
    }
    mentioned_.insert(name);
  }

  void StoreTarget(Node* target, bool conditional) {
    if (target->syntax == Syntax::kAttribute) return Walk(target, conditional);
    if (target->syntax == Syntax::kName) Store(target->text, conditional);
    for (Node& part : target->children) StoreTarget(&part, conditional);
  }

  void Walk(Node* node, bool conditional) {
    switch (node->syntax) {
      case Syntax::kName:
        mentioned_.insert(node->text);
        break;
      case Syntax::kSet:
        Walk(&node->children[1], conditional);
        StoreTarget(&node->children[0], conditional);
        break;
      case Syntax::kFor:
        Walk(&node->children[1], conditional);
        inner_.push_back(node);
        break;
      case Syntax::kMacro:
        Store(node->text, conditional);
        [[fallthrough]];
      case Syntax::kCapture:
        inner_.push_back(node);
        break;
      default:
        for (Node& child : node->children) Walk(&child, conditional || node->syntax == Syntax::kIf);
    }
  }

  const BlockNames* outer_;
  std::set<std::string> mentioned_;
  std::vector<Node*> inner_;  // Blocks with variables of their own.
  std::vector<Node> resets_;
};

}  // namespace

void HoistVariables(Node* body) { BlockNames(nullptr).Hoist(body); }

}  // namespace reprise::decode::jinja
