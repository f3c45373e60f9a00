#include "runtime/call_log.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "runtime/access.h"
#include "runtime/escape.h"

namespace reprise::internal {

void CallLog::Add(const Work& work, size_t stream, const CaptureClock& clock) {
  Call call = {work.name, work.where, stream, clock, {}, std::nullopt};
  for (const BufferView& view : work.buffers) call.operands.push_back(Identify(view));
  if (work.arguments != nullptr) call.arguments = (*work.arguments)();
  calls_.push_back(std::move(call));
}

CallLog::Operand CallLog::Identify(const BufferView& view) {
  if (view.size() == 0) return {};
  const Block* block = Access::BlockOf(view);
  if (block == nullptr) return {Operand::Kind::kForeign, {view}, view.size(), {}};
  if (block->temporary_of.load(std::memory_order_relaxed) == nullptr) {
    return {Operand::Kind::kBuffer, {view}, view.size(), block->site};
  }
  const size_t order =
      temporaries_.emplace(std::pair(block, Access::GenerationOf(view)), temporaries_.size())
          .first->second;
  return {Operand::Kind::kTemporary,
          {order, static_cast<const char*>(view.data()) - block->data, view.size()},
          view.size(),
          block->site};
}

std::string CallLog::DescribeOperand(const Operand& operand) {
  if (operand.kind == Operand::Kind::kEmpty) return "nothing";
  if (operand.kind == Operand::Kind::kForeign) {
    return absl::StrCat(operand.size, " bytes of foreign memory");
  }
  return absl::StrCat(operand.size, " bytes of the ",
                      operand.kind == Operand::Kind::kBuffer ? "buffer" : "temporary", " from ",
                      operand.site.file, ":", operand.site.line);
}

std::string CallLog::FirstDifference(const CallLog& fresh) const {
  for (size_t i = 0; i < std::max(size(), fresh.size()); ++i) {
    const auto name_in = [i](const CallLog& log) {
      return i < log.size() ? Describe(log.calls_[i].name.c_str(), log.calls_[i].where)
                            : "nothing more";
    };
    if (i >= std::min(size(), fresh.size()) || calls_[i].name != fresh.calls_[i].name ||
        calls_[i].operands.size() != fresh.calls_[i].operands.size()) {
      return absl::StrCat("the body now calls ", name_in(fresh), " where the graph has ",
                          name_in(*this));
    }
    const Call& old_call = calls_[i];
    const Call& new_call = fresh.calls_[i];
    for (size_t j = 0; j < old_call.operands.size(); ++j) {
      if (old_call.operands[j].identity == new_call.operands[j].identity) continue;
      return absl::StrCat(name_in(fresh), " now takes other memory as buffer ", j + 1, ": ",
                          DescribeOperand(new_call.operands[j]), ", where the graph has ",
                          DescribeOperand(old_call.operands[j]));
    }
    if (!(old_call.arguments == new_call.arguments)) {
      return absl::StrCat(name_in(fresh), " now has another scalar or shape than in the graph");
    }
    if (old_call.stream != new_call.stream || !old_call.clock.Follows(new_call.clock) ||
        !new_call.clock.Follows(old_call.clock)) {
      return absl::StrCat(name_in(fresh), " now follows other work than in the graph");
    }
  }
  return "";
}

std::string CallLog::Unchecked() const {
  std::set<std::string> parts;
  for (const Call& call : calls_) {
    if (!call.arguments.has_value()) {
      parts.insert(absl::StrCat("the arguments of ", Describe(call.name.c_str(), call.where)));
    }
  }
  if (has_exposed_stream_) parts.insert("work put directly on a native stream");
  return absl::StrJoin(parts, "; ");
}

std::vector<size_t> CallLog::DirectPredecessors(
    size_t call, const std::vector<std::vector<size_t>>& by_stream) const {
  const auto follows = [&](size_t later, size_t earlier) {
    return earlier < later && calls_[later].clock.Follows(calls_[earlier].clock);
  };
  std::vector<size_t> latest;
  for (const std::vector<size_t>& stream : by_stream) {
    const auto end = std::partition_point(stream.begin(), stream.end(),
                                          [&](size_t other) { return follows(call, other); });
    if (end != stream.begin()) latest.push_back(*(end - 1));
  }
  std::vector<size_t> direct;
  for (const size_t candidate : latest) {
    if (std::none_of(latest.begin(), latest.end(),
                     [&](size_t other) { return follows(other, candidate); })) {
      direct.push_back(candidate);
    }
  }
  return direct;
}

std::string CallLog::ToDot() const {
  // DOT also reads entities in a label.
  const auto label = [](const std::string& text) {
    return Quoted(absl::StrReplaceAll(text, {{"&", "&amp;"}}));
  };
  std::string dot = "digraph reprise {\n  node [shape=box];\n";
  if (has_exposed_stream_) {
    absl::StrAppend(&dot, "  label=", label("Work put directly on a native stream is not shown."),
                    ";\n");
  }
  std::vector<std::vector<size_t>> by_stream;
  for (size_t i = 0; i < size(); ++i) {
    const Call& call = calls_[i];
    std::string text =
        absl::StrCat(Describe(call.name.c_str(), call.where), "\nstream ", call.stream);
    for (const Operand& operand : call.operands) {
      if (operand.kind != Operand::Kind::kEmpty) {
        absl::StrAppend(&text, "\n", DescribeOperand(operand));
      }
    }
    absl::StrAppend(&dot, "  call", i, " [label=", label(text), "];\n");
    for (const size_t earlier : DirectPredecessors(i, by_stream)) {
      absl::StrAppend(&dot, "  call", earlier, " -> call", i, ";\n");
    }
    by_stream.resize(std::max(by_stream.size(), call.stream + 1));
    by_stream[call.stream].push_back(i);
  }
  return dot + "}\n";
}

}  // namespace reprise::internal
