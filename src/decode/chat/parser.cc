#include "decode/chat/parser.h"

#include <algorithm>
#include <initializer_list>
#include <utility>

#include "decode/chat/builtins.h"
#include "decode/chat/hoisting.h"
#include "decode/chat/lexer.h"
#include "decode/checkpoint/json.h"

namespace reprise::decode::jinja {
namespace {

using Words = std::initializer_list<absl::string_view>;

// Recursive descent, with Jinja's precedence.
class Parser {
 public:
  explicit Parser(absl::string_view source) : tokens_(Tokenize(source)) {}

  // Statements up to a tag that starts with one of `ends`, which is then the next token.
  Node Body(Words ends) {
    const Nesting nesting(&depth_, kMaxSyntaxDepth, Code::kBadFile);
    Node body = Make(Syntax::kBody, "");
    while (!Sees(Token::Type::kEnd)) {
      if (Sees(Token::Type::kText)) {
        Add(&body, Make(Syntax::kText, Next()));
      } else if (Accept("{{")) {
        Add(&body, Make(Syntax::kPrint, "", Tuple(&Parser::Expression)));
        Expect("}}");
      } else {
        Expect("{%");
        if (Sees(ends)) return body;
        Add(&body, Statement());
        Expect("%}");
      }
    }
    if (ends.size() > 0) FailSyntax("the template ends before ", Quoted(*ends.begin()));
    return body;
  }

 private:
  using Rule = Node (Parser::*)();

  bool Sees(Token::Type type) const { return tokens_[at_].type == type; }

  bool Sees(Words words, size_t ahead = 0) const {
    const Token& token = tokens_[std::min(at_ + ahead, tokens_.size() - 1)];
    return (token.type == Token::Type::kSymbol || token.type == Token::Type::kName) &&
           IsOneOf(token.text, words);
  }

  std::string Next() {
    Budget::SetLine(line_ = tokens_[at_].line);
    return tokens_[at_++].text;
  }

  bool Accept(absl::string_view word) {
    if (!Sees({word})) return false;
    Next();
    return true;
  }

  [[noreturn]] void Unexpected(absl::string_view expected) const {
    Budget::SetLine(tokens_[at_].line);
    FailSyntax("expected ", expected, ", not ", Quoted(tokens_[at_].text));
  }

  void Expect(absl::string_view word) {
    if (!Accept(word)) Unexpected(Quoted(word));
  }

  std::string Name() {
    if (!Sees(Token::Type::kName)) Unexpected("a name");
    return Next();
  }

  // A chain such as a + b + c makes a tall tree without any recursion here.
  static void Add(Node* parent, Node child) {
    parent->height = std::max(parent->height, child.height + 1);
    if (parent->height > kMaxRunDepth) {
      FailSyntax("an expression passes the limit of ", kMaxRunDepth, " levels");
    }
    parent->children.push_back(std::move(child));
  }

  template <class... Children>
  Node Make(Syntax syntax, std::string text, Children... children) const {
    Node node{syntax, std::move(text), {}, line_};
    (Add(&node, std::move(children)), ...);
    return node;
  }

  Node Statement() {
    const std::string tag = Name();
    if (tag == "if") return If();
    if (tag == "for") return For();
    if (tag == "set") return Set();
    if (tag == "macro") return Macro();
    if (tag == "call") return CallBlock();
    if (tag == "break" || tag == "continue") {
      if (!in_loop_) FailSyntax(Quoted(tag), " is not directly in a loop");
      return Make(tag == "break" ? Syntax::kBreak : Syntax::kContinue, "");
    }
    if (tag == "generation") return Make(Syntax::kPrint, "", Capture("endgeneration"));
    if (tag == "filter") {
      return Make(Syntax::kPrint, "", FilteredCapture(Filter(Node()), "endfilter"));
    }
    if (tag.rfind("end", 0) == 0 || tag == "else" || tag == "elif") {
      FailSyntax("unexpected ", Quoted(tag));
    }
    Refuse("the tag ", Quoted(tag));
  }

  Node Block(Words ends, bool in_loop) {
    Expect("%}");
    const bool outer = std::exchange(in_loop_, in_loop);
    Node body = Body(ends);
    in_loop_ = outer;
    return body;
  }

  Node Capture(absl::string_view end) {
    Node capture = Make(Syntax::kCapture, "", Block({end}, /*in_loop=*/false));
    Expect(end);
    return capture;
  }

  // A block's filters come before the block, so `filters` lacks its innermost subject.
  Node FilteredCapture(Node filters, absl::string_view end) {
    while (Accept("|")) filters = Filter(std::move(filters));
    Node capture = Capture(end);
    Node* subject = &filters;
    for (; subject->syntax == Syntax::kFilter; subject = &subject->children[0]) {
      subject->height += capture.height;
    }
    *subject = std::move(capture);
    return filters;
  }

  Node If() {
    Node node = Make(Syntax::kIf, "");
    do {
      Add(&node, Tuple(&Parser::Or));
      Add(&node, Block({"endif", "elif", "else"}, in_loop_));
    } while (Accept("elif"));
    if (Accept("else")) {
      Add(&node, Make(Syntax::kBool, "true"));
      Add(&node, Block({"endif"}, in_loop_));
    }
    Expect("endif");
    return node;
  }

  Node For() {
    Node node = Make(Syntax::kFor, "", Target());
    Expect("in");
    Add(&node, Tuple(&Parser::Or));
    Add(&node, Accept("if") ? Expression() : Node());
    if (Accept("recursive")) Refuse("a \"recursive\" loop");
    Add(&node, Block({"endfor", "else"}, /*in_loop=*/true));
    Add(&node, Accept("else") ? Block({"endfor"}, in_loop_) : Make(Syntax::kBody, ""));
    Expect("endfor");
    return node;
  }

  Node Set() {
    Node target = Target();
    if (target.syntax == Syntax::kName && Accept(".")) {
      target = Make(Syntax::kAttribute, Name(), std::move(target));
    }
    Node node = Make(Syntax::kSet, "", std::move(target));
    Add(&node, Accept("=") ? Tuple(&Parser::Expression) : FilteredCapture(Node(), "endset"));
    return node;
  }

  Node Macro() {
    Node node = Make(Syntax::kMacro, Name());
    Expect("(");
    AddParameters(&node);
    Add(&node, Block({"endmacro"}, /*in_loop=*/false));
    Expect("endmacro");
    return node;
  }

  // Defines a macro under a name that no template can spell, and passes it as `caller`.
  Node CallBlock() {
    Node macro = Make(Syntax::kMacro, "(caller)");
    if (Accept("(")) AddParameters(&macro);
    Node call = Expression();
    if (call.syntax != Syntax::kCall) FailSyntax("\"call\" needs a macro and its arguments");
    Add(&call, Make(Syntax::kNamed, "caller", Make(Syntax::kName, macro.text)));
    Add(&macro, Block({"endcall"}, /*in_loop=*/false));
    Expect("endcall");
    return Make(Syntax::kBody, "", std::move(macro), Make(Syntax::kPrint, "", std::move(call)));
  }

  void AddParameters(Node* macro) {
    while (HasItem(")", macro->children.empty())) {
      std::string name = Name();
      Add(macro, Make(Syntax::kNamed, std::move(name), Accept("=") ? Expression() : Node()));
    }
  }

  static void CheckAssignable(const Node& node) {
    if (node.syntax != Syntax::kName && node.syntax != Syntax::kTuple) {
      FailSyntax("only names can be assigned to");
    }
    for (const Node& child : node.children) CheckAssignable(child);
  }

  Node Target() {
    Node target = Tuple(&Parser::Primary);
    CheckAssignable(target);
    return target;
  }

  // Takes the comma before the next item of a list, or the bracket that closes it.
  bool HasItem(absl::string_view closing, bool first) {
    if (!first && !Sees({closing})) Expect(",");
    return !Accept(closing);
  }

  // One item, or several with commas.
  Node Tuple(Rule item) {
    Node first = (this->*item)();
    if (!Sees({","})) return first;
    Node tuple = Make(Syntax::kTuple, "", std::move(first));
    while (Accept(",") && !Sees({")", "}}", "%}", "in"})) Add(&tuple, (this->*item)());
    return tuple;
  }

  Node Expression() {
    const Nesting nesting(&depth_, kMaxSyntaxDepth, Code::kBadFile);
    Node node = Or();
    while (Accept("if")) {
      node = Make(Syntax::kConditional, "", std::move(node));
      Add(&node, Or());
      Add(&node, Accept("else") ? Expression() : Node());
    }
    return node;
  }

  Node Chain(Syntax syntax, Words operators, Rule operand) {
    Node node = (this->*operand)();
    while (Sees(operators)) {
      node = Make(syntax, Next(), std::move(node));
      Add(&node, (this->*operand)());
    }
    return node;
  }

  Node Or() { return Chain(Syntax::kLogic, {"or"}, &Parser::And); }
  Node And() { return Chain(Syntax::kLogic, {"and"}, &Parser::Not); }
  Node Sum() { return Chain(Syntax::kArithmetic, {"+", "-"}, &Parser::Concatenation); }
  Node Concatenation() { return Chain(Syntax::kArithmetic, {"~"}, &Parser::Product); }
  Node Product() { return Chain(Syntax::kArithmetic, {"*", "/", "//", "%"}, &Parser::Power); }
  Node Power() { return Chain(Syntax::kArithmetic, {"**"}, &Parser::Filtered); }

  Node Not() {
    if (!Accept("not")) return Comparison();
    const Nesting nesting(&depth_, kMaxSyntaxDepth, Code::kBadFile);
    return Make(Syntax::kNot, "", Not());
  }

  Node Comparison() {
    Node node = Sum();
    for (bool first = true;
         Sees({"==", "!=", "<", "<=", ">", ">=", "in"}) || (Sees({"not"}) && Sees({"in"}, 1));
         first = false) {
      if (first) node = Make(Syntax::kComparison, "", std::move(node));
      std::string op = Next();
      if (op == "not") op += " " + Next();
      Add(&node, Make(Syntax::kNamed, std::move(op), Sum()));
    }
    return node;
  }

  Node Filtered() {
    Node node = Signed();
    while (Sees({"|", "is"})) {
      node = Next() == "|" ? Filter(std::move(node)) : Test(std::move(node));
    }
    return node;
  }

  Node Filter(Node subject) {
    Node node = Make(Syntax::kFilter, Name(), std::move(subject));
    if (Accept("(")) AddArguments(&node);
    return node;
  }

  Node Test(Node subject) {
    const bool negated = Accept("not");
    Node node = Make(Syntax::kTest, Name(), std::move(subject));
    if (Accept("(")) {
      AddArguments(&node);
    } else if (Sees(Token::Type::kSymbol) ? Sees({"[", "{"}) : !Sees({"else", "or", "and"})) {
      Add(&node, Postfix());
    }
    if (negated) return Make(Syntax::kNot, "", std::move(node));
    return node;
  }

  void AddArguments(Node* call) {
    while (HasItem(")", call->children.size() == 1)) {
      if (Accept("**")) Refuse("unpacking arguments with \"**\"");
      if (Accept("*")) {
        Add(call, Make(Syntax::kUnpacked, "", Expression()));
      } else if (Sees(Token::Type::kName) && Sees({"="}, 1)) {
        std::string name = Next();
        Next();
        Add(call, Make(Syntax::kNamed, std::move(name), Expression()));
      } else {
        if (call->children.back().syntax == Syntax::kNamed) Unexpected("a named argument");
        Add(call, Expression());
      }
    }
  }

  Node Signed() {
    if (!Sees({"+", "-"})) return Postfix();
    const Nesting nesting(&depth_, kMaxSyntaxDepth, Code::kBadFile);
    Node node = Make(Syntax::kSign, Next());
    Add(&node, Signed());
    return node;
  }

  Node Postfix() {
    Node node = Primary();
    while (true) {
      if (Accept("(")) {
        node = Make(Syntax::kCall, "", std::move(node));
        AddArguments(&node);
      } else if (Accept("[")) {
        node = Subscript(std::move(node));
      } else if (!Accept(".")) {
        return node;
      } else if (Sees(Token::Type::kInteger)) {
        node = Make(Syntax::kItem, "", std::move(node), Primary());
      } else {
        node = Make(Syntax::kAttribute, Name(), std::move(node));
      }
    }
  }

  Node Subscript(Node owner) {
    Node node = Make(Syntax::kItem, "", std::move(owner));
    Add(&node, Sees({":"}) ? Node() : Expression());
    if (Sees({":"})) {
      node.syntax = Syntax::kSlice;
      while (node.children.size() < 4) {
        Add(&node, Accept(":") && !Sees({":", "]"}) ? Expression() : Node());
      }
    }
    Expect("]");
    return node;
  }

  Node Primary() {
    if (Sees({"true", "True", "false", "False"})) {
      return Make(Syntax::kBool, Next().size() == 4 ? "true" : "false");
    }
    if (Sees({"none", "None"})) return Make(Syntax::kNone, Next());
    if (Sees(Token::Type::kName)) return Make(Syntax::kName, Next());
    if (Sees(Token::Type::kInteger)) return Make(Syntax::kInteger, Next());
    if (Sees(Token::Type::kFloat)) return Make(Syntax::kFloat, Next());
    if (Sees(Token::Type::kString)) {
      Node node = Make(Syntax::kString, Next());
      while (Sees(Token::Type::kString)) node.text += Next();
      return node;
    }
    if (Accept("(")) {
      Node node = Sees({")"}) ? Make(Syntax::kTuple, "") : Tuple(&Parser::Expression);
      Expect(")");
      return node;
    }
    if (!Sees({"[", "{"})) Unexpected("a value");
    const bool dict = Next() == "{";
    Node node = Make(dict ? Syntax::kDict : Syntax::kList, "");
    while (HasItem(dict ? "}" : "]", node.children.empty())) {
      Add(&node, Expression());
      if (!dict) continue;
      Expect(":");
      Add(&node, Expression());
    }
    return node;
  }

  std::vector<Token> tokens_;
  size_t at_ = 0;
  int line_ = 1;
  int depth_ = 0;
  bool in_loop_ = false;
};

}  // namespace

Node ParseTemplate(absl::string_view source) {
  Node body = Parser(source).Body({});
  HoistVariables(&body);
  return body;
}

}  // namespace reprise::decode::jinja
