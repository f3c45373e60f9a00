// A template as a tree.
#ifndef REPRISE_DECODE_CHAT_PARSER_H_
#define REPRISE_DECODE_CHAT_PARSER_H_

#include <string>
#include <vector>

#include "absl/strings/string_view.h"

namespace reprise::decode::jinja {

// The comments list the children. An optional one that is left out is kOmitted.
enum class Syntax {
  kOmitted,

  kString,
  kInteger,
  kFloat,
  kBool,
  kNone,
  kUndefined,
  kName,
  kList,         // Items.
  kTuple,        // Items.
  kDict,         // Keys and values in turn.
  kAttribute,    // Owner.
  kItem,         // Owner, key.
  kSlice,        // Owner, start, stop, step.
  kCall,         // Function, arguments.
  kFilter,       // Subject, arguments.
  kTest,         // Subject, arguments.
  kNamed,        // Value: a named argument, or a parameter with its default.
  kUnpacked,     // Value: the arguments of *value.
  kNot,          // Operand.
  kSign,         // Operand.
  kArithmetic,   // Left, right.
  kLogic,        // Left, right.
  kComparison,   // First operand, then a kNamed for each operator and the operand after it.
  kConditional,  // Value, condition, alternative.
  kCapture,      // Body, whose output is the value.

  kBody,  // Statements.
  kText,
  kPrint,  // Value.
  kIf,     // Conditions and bodies in turn.
  kFor,    // Target, items, condition, body, the body for no items.
  kSet,    // Target, value.
  kMacro,  // Parameters, body.
  kBreak,
  kContinue,
};

struct Node {
  Syntax syntax = Syntax::kOmitted;
  std::string text;  // A name, an operator or a literal.
  std::vector<Node> children;
  int line = 0;
  int height = 0;
};

// A kBody. Call it within Budget::Run; the tree may outlive that.
Node ParseTemplate(absl::string_view source);

}  // namespace reprise::decode::jinja

#endif  // REPRISE_DECODE_CHAT_PARSER_H_
