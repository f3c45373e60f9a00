// Checks of copies, streams, events and graphs that need no kernels.
#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <random>

#include "absl/strings/match.h"
#include "doctor/checks.h"
#include "reprise/runtime.h"
#include "runtime/registry.h"

namespace reprise::tool::doctor {
namespace {

using Bytes = std::vector<uint8_t>;

constexpr size_t kBytes = 100003;  // Odd, so that a copy which rounds its size shows.

Bytes RandomBytes(uint32_t seed) {
  Bytes bytes(kBytes);
  std::generate(bytes.begin(), bytes.end(), std::minstd_rand(seed));
  return bytes;
}

absl::StatusOr<Buffer> BufferOf(StreamView stream, const Bytes& bytes) {
  REPRISE_ASSIGN_OR_RETURN(Buffer buffer, Buffer::Allocate(stream, bytes.size()));
  REPRISE_RETURN_IF_ERROR(Upload(stream, buffer, bytes.data()));
  return buffer;
}

absl::Status ExpectBytes(StreamView stream, BufferView buffer, const Bytes& expected) {
  Bytes actual(buffer.size());
  REPRISE_RETURN_IF_ERROR(Download(stream, actual.data(), buffer));
  const auto [got, wanted] = std::mismatch(actual.begin(), actual.end(), expected.begin());
  if (got == actual.end()) return absl::OkStatus();
  return Error(Code::kInternal, "byte ", got - actual.begin(), " is ", int{*got}, " and should be ",
               int{*wanted});
}

absl::Status ExpectCode(const absl::Status& status, Code code) {
  if (CodeOf(status) == code) return absl::OkStatus();
  return Error(Code::kInternal, "got ", CodeName(CodeOf(status)), " in place of ", CodeName(code),
               " ", status.message());
}

// Two device buffers with different contents, which most checks begin with.
struct Pair {
  StreamView stream;
  Bytes source_bytes;
  Bytes target_bytes;
  Buffer source;
  Buffer target;

  absl::Status CopyAcross(StreamView on) const { return Copy(on, target, source); }
  absl::Status ExpectCopied() const { return ExpectBytes(stream, target, source_bytes); }
};

absl::Status CheckCopyAndFill(const Pair& pair, Json& /*record*/) {
  REPRISE_RETURN_IF_ERROR(pair.CopyAcross(pair.stream));
  REPRISE_RETURN_IF_ERROR(Fill(pair.stream, pair.target.Slice(7, 1001), 0xA5));
  Bytes expected = pair.source_bytes;
  std::fill_n(&expected[7], 1001, 0xA5);
  return ExpectBytes(pair.stream, pair.target, expected);
}

absl::Status CheckStridedCopy(const Pair& pair, Json& /*record*/) {
  const StridedExtent extent = {/*width=*/37, /*rows=*/500, /*dst_pitch=*/101, /*src_pitch=*/64};
  REPRISE_RETURN_IF_ERROR(CopyStrided(pair.stream, pair.target, pair.source, extent));
  Bytes expected = pair.target_bytes;
  for (size_t row = 0; row < extent.rows; ++row) {
    std::copy_n(&pair.source_bytes[row * extent.src_pitch], extent.width,
                &expected[row * extent.dst_pitch]);
  }
  return ExpectBytes(pair.stream, pair.target, expected);
}

// Copies on `side`, after the work on the pair's stream and before what follows there.
absl::Status CopyOnTheSide(const Pair& pair, StreamView side, Event& fork, Event& join) {
  REPRISE_RETURN_IF_ERROR(fork.Record(pair.stream));
  REPRISE_RETURN_IF_ERROR(side.Wait(fork));
  REPRISE_RETURN_IF_ERROR(pair.CopyAcross(side));
  REPRISE_RETURN_IF_ERROR(join.Record(side));
  return pair.stream.Wait(join);
}

absl::Status CheckEvents(const Pair& pair, Json& /*record*/) {
  const Device device = pair.stream.device();
  REPRISE_ASSIGN_OR_RETURN(const Stream side, Stream::Create(device, StreamPriority::kHigh));
  REPRISE_ASSIGN_OR_RETURN(Event fork, Event::Create(device, EventTiming::kOn));
  REPRISE_ASSIGN_OR_RETURN(Event join, Event::Create(device, EventTiming::kOn));
  REPRISE_RETURN_IF_ERROR(CopyOnTheSide(pair, side, fork, join));
  REPRISE_RETURN_IF_ERROR(pair.ExpectCopied());
  REPRISE_RETURN_IF_ERROR(join.Query());
  REPRISE_ASSIGN_OR_RETURN(const float milliseconds, join.MillisecondsSince(fork));
  if (milliseconds >= 0) return absl::OkStatus();
  return Error(Code::kInternal, "a copy took ", milliseconds, " ms");
}

absl::Status CheckHostFunction(const Pair& pair, Json& /*record*/) {
  REPRISE_ASSIGN_OR_RETURN(Buffer memory, Buffer::AllocatePinned(pair.stream.device(), kBytes));
  const auto pinned = std::make_shared<Buffer>(std::move(memory));
  REPRISE_RETURN_IF_ERROR(Copy(pair.stream, *pinned, pair.source));
  REPRISE_RETURN_IF_ERROR(pair.stream.LaunchHostFunction([pinned] {
    auto* const bytes = static_cast<uint8_t*>(pinned->data());
    std::reverse(bytes, bytes + kBytes);
  }));
  REPRISE_RETURN_IF_ERROR(Copy(pair.stream, pair.target, *pinned));
  return ExpectBytes(pair.stream, pair.target,
                     Bytes(pair.source_bytes.rbegin(), pair.source_bytes.rend()));
}

absl::Status CheckPeerCopy(const Pair& pair, Json& record) {
  const Device device = pair.stream.device();
  REPRISE_ASSIGN_OR_RETURN(const internal::Backend backend,
                           internal::OpenBackend(device.backend()));
  if (backend.device_count == 1) return Skip(record, "there is no second device");
  const int next = (device.index() + 1) % backend.device_count;
  REPRISE_ASSIGN_OR_RETURN(const Device peer,
                           Device::Open(absl::StrCat(device.backend(), ":", next)));
  REPRISE_ASSIGN_OR_RETURN(const Stream there, Stream::Create(peer));
  REPRISE_ASSIGN_OR_RETURN(const Buffer remote, BufferOf(there, pair.target_bytes));
  REPRISE_RETURN_IF_ERROR(there.Synchronize());
  REPRISE_RETURN_IF_ERROR(Copy(pair.stream, remote, pair.source));
  REPRISE_RETURN_IF_ERROR(pair.stream.Synchronize());
  return ExpectBytes(there, remote, pair.source_bytes);
}

absl::Status CheckReplay(const Pair& pair, Json& /*record*/) {
  const StreamView stream = pair.stream;
  REPRISE_ASSIGN_OR_RETURN(const Buffer input, Buffer::AllocatePinned(stream.device(), kBytes));
  REPRISE_ASSIGN_OR_RETURN(const Graph graph, Graph::Capture(stream, [&]() -> absl::Status {
                             REPRISE_ASSIGN_OR_RETURN(const Buffer temporary,
                                                      Buffer::Allocate(stream, kBytes));
                             REPRISE_RETURN_IF_ERROR(Copy(stream, temporary, input));
                             return Copy(stream, pair.target, temporary);
                           }));
  REPRISE_RETURN_IF_ERROR(
      Annotate(ExpectBytes(stream, pair.target, pair.target_bytes), "before the first launch"));
  for (const uint32_t seed : {3, 4, 5}) {
    const Bytes bytes = RandomBytes(seed);
    std::memcpy(input.data(), bytes.data(), kBytes);
    REPRISE_RETURN_IF_ERROR(graph.Launch(stream));
    REPRISE_RETURN_IF_ERROR(ExpectBytes(stream, pair.target, bytes));
  }
  return absl::OkStatus();
}

absl::Status CheckForkAndJoin(const Pair& pair, Json& /*record*/) {
  const Device device = pair.stream.device();
  REPRISE_ASSIGN_OR_RETURN(const Stream side, Stream::Create(device));
  REPRISE_ASSIGN_OR_RETURN(Event fork, Event::Create(device));
  REPRISE_ASSIGN_OR_RETURN(Event join, Event::Create(device));
  REPRISE_ASSIGN_OR_RETURN(const Graph graph, Graph::Capture(pair.stream, [&] {
                             REPRISE_RETURN_IF_ERROR(Fill(pair.stream, pair.source, 9));
                             return CopyOnTheSide(pair, side, fork, join);
                           }));
  REPRISE_RETURN_IF_ERROR(graph.Launch(pair.stream));
  return ExpectBytes(pair.stream, pair.target, Bytes(kBytes, 9));
}

absl::Status CheckUpdate(const Pair& pair, Json& /*record*/) {
  BufferView from = pair.source;
  const auto body = [&] { return Copy(pair.stream, pair.target, from); };
  REPRISE_ASSIGN_OR_RETURN(Graph graph, Graph::Capture(pair.stream, body));
  REPRISE_RETURN_IF_ERROR(graph.Launch(pair.stream));
  REPRISE_RETURN_IF_ERROR(pair.ExpectCopied());
  REPRISE_ASSIGN_OR_RETURN(Buffer other, BufferOf(pair.stream, RandomBytes(3)));
  from = other;
  REPRISE_RETURN_IF_ERROR(graph.Update(pair.stream, body));
  REPRISE_RETURN_IF_ERROR(graph.Launch(pair.stream));
  other.Reset();
  REPRISE_RETURN_IF_ERROR(ExpectCode(graph.Launch(pair.stream), Code::kStaleGraph));
  return ExpectBytes(pair.stream, pair.target, RandomBytes(3));
}

absl::Status CheckFailedCapture(const Pair& pair, Json& /*record*/) {
  const absl::StatusOr<Graph> graph = Graph::Capture(pair.stream, [&] {
    REPRISE_RETURN_IF_ERROR(Fill(pair.stream, pair.source, 0));
    return pair.stream.Synchronize();
  });
  REPRISE_RETURN_IF_ERROR(ExpectCode(graph.status(), Code::kNotAllowedInCapture));
  REPRISE_RETURN_IF_ERROR(pair.CopyAcross(pair.stream));
  return pair.ExpectCopied();
}

}  // namespace

void AddRuntimeChecks(std::vector<Check>& checks) {
  const auto add = [&](const std::string& name, absl::Status (*check)(const Pair&, Json&)) {
    checks.push_back({name, [=](StreamView stream, Json& record) {
                        if (absl::StartsWith(name, "graph/") &&
                            !stream.device().Supports(Feature::kGraphs)) {
                          return Skip(record, "the device has no graphs");
                        }
                        Pair pair = {stream, RandomBytes(1), RandomBytes(2), {}, {}};
                        REPRISE_ASSIGN_OR_RETURN(pair.source, BufferOf(stream, pair.source_bytes));
                        REPRISE_ASSIGN_OR_RETURN(pair.target, BufferOf(stream, pair.target_bytes));
                        return check(pair, record);
                      }});
  };
  add("runtime/copy and fill", CheckCopyAndFill);
  add("runtime/strided copy", CheckStridedCopy);
  add("runtime/events across streams", CheckEvents);
  add("runtime/pinned memory and a host function", CheckHostFunction);
  add("runtime/copy to another device", CheckPeerCopy);
  add("graph/replay on new input", CheckReplay);
  add("graph/fork and join", CheckForkAndJoin);
  add("graph/update and staleness", CheckUpdate);
  add("graph/recovery from a failed capture", CheckFailedCapture);
}

}  // namespace reprise::tool::doctor
