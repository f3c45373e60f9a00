// The cases that need a process of their own. Each prints nothing and exits with 0 if all is well.
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <iostream>
#include <optional>
#include <string>
#include <thread>
#include <utility>

#include "absl/strings/match.h"
#include "reprise/runtime.h"

namespace reprise::test {
namespace {

constexpr size_t kWorkBytes = size_t{4} << 20;

absl::StatusOr<Device> OpenDevice() {
  const char* name = std::getenv("REPRISE_TEST_DEVICE");
  return Device::Open(name == nullptr ? "cpu" : name);
}

// One of everything that has a destructor.
struct Engine {
  absl::Status Start() {
    REPRISE_ASSIGN_OR_RETURN(const Device device, OpenDevice());
    REPRISE_ASSIGN_OR_RETURN(stream, Stream::Create(device));
    REPRISE_ASSIGN_OR_RETURN(event, Event::Create(device));
    REPRISE_ASSIGN_OR_RETURN(pinned, Buffer::AllocatePinned(device, kWorkBytes));
    if (device.Supports(Feature::kGraphs)) {
      REPRISE_ASSIGN_OR_RETURN(graph, Graph::Capture(*stream, [&] { return Step(); }));
    }
    for (int i = 0; i < 4; ++i) {
      REPRISE_RETURN_IF_ERROR(cache.Run(*stream, {}, [&] { return Step(); }));
      REPRISE_RETURN_IF_ERROR(Replay());
    }
    return event->Record(*stream);
  }

  absl::Status Step() const {
    REPRISE_ASSIGN_OR_RETURN(const Buffer temporary, Buffer::Allocate(*stream, kWorkBytes));
    REPRISE_RETURN_IF_ERROR(Fill(*stream, temporary, 7));
    REPRISE_RETURN_IF_ERROR(stream->LaunchHostFunction([] {}));
    return Copy(*stream, pinned, temporary);
  }

  absl::Status Replay() const { return graph.has_value() ? graph->Launch(*stream) : Step(); }

  absl::Status Finish() const {
    REPRISE_RETURN_IF_ERROR(stream->Synchronize());
    if (static_cast<const char*>(pinned.data())[kWorkBytes - 1] == 7) return absl::OkStatus();
    return Error(Code::kInternal, "the output is wrong");
  }

  // Every kind of call must give `code`, with `text` in its message.
  absl::Status ExpectAllFail(Code code, const char* text) {
    const Device device = stream->device();
    const auto step = [&] { return Step(); };
    char byte = 0;
    int index = 0;
    for (const absl::Status& status : {Stream::Create(device).status(),
                                       Event::Create(device).status(),
                                       Arena::Create(device).status(),
                                       Buffer::Allocate(*stream, 1).status(),
                                       Buffer::AllocatePinned(device, 1).status(),
                                       device.FreeMemory().status(),
                                       device.Synchronize(),
                                       device.pool().Trim(),
                                       stream->Query(),
                                       stream->Synchronize(),
                                       stream->Wait(*event),
                                       stream->LaunchHostFunction([] {}),
                                       event->Record(*stream),
                                       event->Query(),
                                       event->Synchronize(),
                                       Fill(*stream, pinned, 0),
                                       Download(*stream, &byte, pinned.Slice(0, 1)),
                                       Replay(),
                                       Graph::Capture(*stream, step).status(),
                                       cache.Run(*stream, {}, step)}) {
      if (CodeOf(status) != code || !absl::StrContains(status.message(), text)) {
        return Error(Code::kInternal, "call ", index, " gave ", status.ToString());
      }
      ++index;
    }
    return absl::OkStatus();
  }

  // The stream comes last, so it is destroyed before the things that have used it.
  Buffer pinned;
  std::optional<Event> event;
  std::optional<Graph> graph;
  GraphCache cache;
  std::optional<Stream> stream;
};

// Made before anything of Reprise's or the vendor's, so destroyed after all of it.
Engine global_engine;

int Report(const absl::Status& status) {
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}

absl::Status ExitWithWorkQueued() {
  static Engine local_engine;
  thread_local Engine thread_engine;
  absl::Status status;
  std::thread([&] {
    thread_local Engine worker_engine;
    status = worker_engine.Start();
  }).join();
  for (Engine* engine : {&global_engine, &local_engine, &thread_engine}) {
    status.Update(engine->Start());
  }
  return status;
}

absl::Status RunInChild(absl::FunctionRef<absl::Status()> work) {
  const pid_t child = fork();
  if (child == 0) _exit(Report(work()));
  int result = -1;
  if (child > 0 && waitpid(child, &result, 0) == child && result == 0) return absl::OkStatus();
  return Error(Code::kInternal, "the child ended with ", result);
}

absl::Status ForkBeforeAndAfter() {
  std::optional<Engine> engine(std::in_place);
  const auto works = [&] {
    REPRISE_RETURN_IF_ERROR(engine->Start());
    return engine->Finish();
  };
  const auto is_refused = [&] {
    if (CodeOf(OpenDevice().status()) != Code::kForked) return Error(Code::kInternal, "it opened");
    absl::Status status = engine->ExpectAllFail(Code::kForked, "fork");
    engine.reset();
    return status;
  };
  REPRISE_RETURN_IF_ERROR(RunInChild(works));
  REPRISE_RETURN_IF_ERROR(engine->Start());
  REPRISE_RETURN_IF_ERROR(RunInChild(is_refused));
  return engine->Finish();
}

absl::Status GoOnAfterAFatalFault() {
  REPRISE_RETURN_IF_ERROR(global_engine.Start());
  const Device device = global_engine.stream->device();
  for (const char* call : {"firstCause", "laterCause"}) {
    ToStatus(device, {Code::kDeviceLost, 700, call, "illegal address"}).IgnoreError();
  }
  return global_engine.ExpectAllFail(Code::kDeviceLost, "firstCause");
}

absl::Status RunCase(const std::string& name) {
  if (name == "exit") return ExitWithWorkQueued();
  if (name == "fork") return ForkBeforeAndAfter();
  if (name == "fault") return GoOnAfterAFatalFault();
  return Error(Code::kInvalidArgument, "give one of exit, fork and fault");
}

}  // namespace
}  // namespace reprise::test

int main(int argc, char** argv) {
  return reprise::test::Report(reprise::test::RunCase(argc == 2 ? argv[1] : ""));
}
