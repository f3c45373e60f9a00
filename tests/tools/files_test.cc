// Checkpoints and inputs as people have them, and beyond the limits of docs/files.md.
#include <sys/stat.h>

#include <cstring>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_replace.h"
#include "tools/tool_fixture.h"

namespace reprise::test {
namespace {

namespace fs = std::filesystem;

class ToolFiles : public Tool {
 protected:
  static constexpr char kShard[] = "model-00002-of-00003.safetensors";
  static constexpr char kPointer[] = "version https://git-lfs.github.com/spec/v1\nsize 1\n";

  // On the CPU, in 512 MiB of address space, which is too little for a GPU's driver.
  static Outcome Generate(const std::string& model,
                          const Arguments& flags = {"--prompt", "a", "--chat"}) {
    Arguments all = {
        "/bin/sh",    "-c",       R"(ulimit -v 524288; REPRISE_CPU_THREADS=1 exec "$0" "$@")",
        REPRISE_TOOL, "generate", "--model",
        model,        "--device", "cpu",
        "--dtype",    "f32"};
    all.insert(all.end(), flags.begin(), flags.end());
    return RunProgram(all);
  }

  // Returns what the tool wrote to stderr.
  std::string ExpectTheReference(const std::string& model) const {
    const Outcome outcome = Generate(model, {"--prompt-ids", prompt_, "--max-tokens", "10"});
    EXPECT_EQ(outcome.out, tokenizer_.Decode(tokens_) + "\n") << outcome.err;
    return outcome.err;
  }

  // Every kind of file that a chat reads, after adding those that the model lacks.
  std::vector<std::string> AddEveryFile() const {
    tiny_.Write("tokenizer_config.json", "{\n}\n");
    tiny_.Write("special_tokens_map.json", "{\n\"bos_token\": \"<\"\n}\n");
    tiny_.Write("chat_template.jinja", "{{ bos_token }}\n{{ messages[0].content }}\n");
    tiny_.Write("quant_config.json", "{\n}\n");
    return {"config.json",           "generation_config.json",       "tokenizer.json",
            "tokenizer_config.json", "special_tokens_map.json",      "chat_template.jinja",
            "quant_config.json",     "model.safetensors.index.json", kShard};
  }

  std::string Bytes(const std::string& file) const {
    return ValueOf(decode::ReadFile(tiny_ / file));
  }

  // Begins with `start`, and takes no room on the disk.
  std::string Sparse(const std::string& file, const std::string& start, size_t bytes) const {
    std::string path = tiny_.Write(file, start);
    fs::resize_file(path, bytes);
    return path;
  }

  static std::string Repeated(const std::string& text, size_t count) {
    std::string all;
    for (size_t i = 0; i < count; ++i) all += text;
    return all;
  }
};

TEST_F(ToolFiles, TheHubsCacheLoadsByNameAndByEitherPath) {
  const std::string repo = "cache/models--org--name/";
  const std::string commit(40, 'c');
  const std::string snapshot = tiny_ / (repo + "snapshots/" + commit);
  const std::vector<fs::path> files(fs::directory_iterator(tiny_.path()), {});
  tiny_.Write(repo + "refs/main", commit);
  fs::create_directories(snapshot);
  fs::create_directories(tiny_ / (repo + "blobs"));
  int blobs = 0;
  for (const fs::path& file : files) {
    const std::string blob = absl::StrCat("blobs/", ++blobs);
    fs::rename(file, tiny_ / (repo + blob));
    fs::create_symlink("../../" + blob, snapshot / file.filename());
  }
  for (const std::string& model : {std::string("org/name"), snapshot, tiny_ / repo}) {
    ExpectTheReference(model);
  }
}

TEST_F(ToolFiles, StrayFilesChangeNothing) {
  for (const char* stray :
       {"._config.json", "._model.safetensors", ".DS_Store", "Thumbs.db", "config.json.bak",
        "consolidated.safetensors", "model-00001-of-00002.safetensors", "model.safetensors.part",
        "pytorch_model.bin", "model.gguf", "tokenizer.model", "onnx/model.safetensors",
        "original/config.json", "adapter_model.safetensors", "adapter_config.json"}) {
    tiny_.Write(stray, kPointer);
  }
  tiny_.Write("quant_config.json", R"({"of": "another tool"})");
  EXPECT_THAT(ExpectTheReference(tiny_.path()), testing::HasSubstr("adapter beside the model's"));
}

TEST_F(ToolFiles, LayersThatTheConfigLeavesOutAreMentioned) {
  constexpr char kWarning[] = "more layers than the 1 of config.json";
  EXPECT_THAT(ExpectTheReference(tiny_.path()), testing::Not(testing::HasSubstr("more layers")));
  Json config = Json::parse(Bytes("config.json"));
  config["num_hidden_layers"] = 1;
  config.erase("layer_types");
  tiny_.Write("config.json", config.dump());
  const Outcome outcome = Generate(tiny_.path(), {"--prompt", "a", "--max-tokens", "1"});
  EXPECT_EQ(outcome.exit_status, 0);
  EXPECT_THAT(outcome.err, testing::HasSubstr(kWarning));
}

TEST_F(ToolFiles, ALanguageModelLoadsFromWithinALargerOne) {
  const Json text = Json::parse(Bytes("config.json"));
  tiny_.Write("config.json", Json{{"model_type", "llava"}, {"text_config", text}}.dump());
  const StoredTensors plain(tiny_);
  StoredTensors source = plain;
  const Json index = Json::parse(Bytes("model.safetensors.index.json"));
  for (const auto& [body, head] : {std::pair{"language_model.model.", "language_model.lm_head."},
                                   {"model.language_model.", "lm_head."},
                                   {"model.text_model.", "lm_head."}}) {
    StoredTensors renamed = plain;
    renamed.Clear();
    renamed.Add("vision_tower.layers.0.weight", {"F64", {1}, "12345678"});
    for (const auto& tensor : index.at("weight_map").items()) {
      renamed.Add(absl::StrReplaceAll(tensor.key(), {{"model.", body}, {"lm_head.", head}}),
                  source.Find(tensor.key()));
    }
    renamed.Save();
    ExpectTheReference(tiny_.path());
  }
}

TEST_F(ToolFiles, EveryTextMayBeSavedAsOnWindows) {
  const std::vector<std::string> files = AddEveryFile();
  const Arguments flags = {"--prompt", "a", "--chat", "--max-tokens", "4", "--json"};
  const Outcome clean = Generate(tiny_.path(), flags);
  ASSERT_EQ(clean.exit_status, 0) << clean.err;
  EXPECT_EQ(Json::parse(clean.out).at("prompt_ids"),
            Json(ValueOf(tokenizer_.Encode("<\na", false))));
  for (const std::string& file : files) {
    if (file == kShard) continue;
    const std::string text = Bytes(file) + (absl::EndsWith(file, ".json") ? "\n\n" : "");
    tiny_.Write(file, decode::kByteOrderMark + absl::StrReplaceAll(text, {{"\n", "\r\n"}}));
  }
  EXPECT_EQ(Generate(tiny_.path(), flags).out, clean.out);
  // Two such files, joined.
  const std::string half = "\xEF\xBB\xBF{\"prompt\": \"a\", \"chat\": true}\r\n\t\r\n";
  EXPECT_EQ(Generate(tiny_.path(), {"--requests", tiny_.Write("in", half + half), "--max-tokens",
                                    "4", "--batch", "1"})
                .out,
            clean.out + clean.out);
}

TEST_F(ToolFiles, WhatIsWrongWithAnyFileIsNamed) {
  for (const std::string& file : AddEveryFile()) {
    SCOPED_TRACE(file);
    const std::string bytes = Bytes(file);
    const std::string path = tiny_.Write(file, kPointer);
    ExpectFailure(Generate(tiny_.path()), 1, file + ": this is a Git LFS pointer");
    if (!absl::EndsWith(file, ".jinja")) {
      tiny_.Write(file, bytes.substr(0, bytes.size() / 2));
      const Outcome outcome = Generate(tiny_.path());
      ExpectFailure(outcome, 1, file + ": ");
      EXPECT_THAT(outcome.err, testing::HasSubstr("cut off"));
    }
    fs::remove(path);
    fs::create_symlink("../../blobs/lost", path);
    ExpectFailure(Generate(tiny_.path()), 1,
                  file + " is a link to ../../blobs/lost, which is missing");
    fs::remove(path);
    ASSERT_EQ(mkfifo(path.c_str(), 0600), 0);
    ExpectFailure(Generate(tiny_.path()), 1, file + " is not a regular file");
    fs::remove(path);
    tiny_.Write(file, bytes);
  }
  for (const auto& [file, text] : {std::pair{kShard, "00003.safetensors\", which is missing"},
                                   {"tokenizer.json", "has no tokenizer.json"},
                                   {"config.json", "config.json is missing; download it"}}) {
    fs::remove(tiny_ / file);
    ExpectFailure(Generate(tiny_.path()), 1, text);
  }
}

TEST_F(ToolFiles, WhatIsWrongWithAnInputIsNamed) {
  for (const char* flag : {"--prompt-file", "--requests"}) {
    ExpectFailure(Generate(tiny_.path(), {flag, tiny_.Write("in", kPointer)}), 1,
                  "in: this is a Git LFS");
    ExpectFailure(Generate(tiny_.path(), {flag, tiny_.Write("in", "\xFF\xFE{")}), 1,
                  "in: the text is UTF-16");
  }
  ExpectFailure(
      Generate(tiny_.path(), {"--requests", tiny_.Write("in", "[\n{\"prompt\": \"a\"}\n]")}), 1,
      "each request on a line of its own");
  const auto expect_said = [&](const Arguments& flags, const std::string& text) {
    const Outcome outcome = Generate(tiny_.path(), flags);
    EXPECT_EQ(outcome.exit_status, 1);
    EXPECT_THAT(outcome.err, testing::HasSubstr(text));
  };
  expect_said({"--requests", tiny_.Write("in", R"([{"prompt": "a"}])")}, "jq -c '.[]'");
  AddEveryFile();
  const std::string latin = tiny_.Write("latin", "caf\xe9");
  expect_said({"--prompt-file", latin}, "latin: the text is not valid UTF-8");
  expect_said({"--prompt-file", latin, "--chat"}, "latin: ");
  expect_said({"--requests", tiny_.Write("in", Json{{"prompt_file", latin}}.dump())},
              "latin: the text is not valid UTF-8");
}

TEST_F(ToolFiles, AnotherFormatIsNamedWithOrWithoutAConfig) {
  const std::pair<const char*, const char*> formats[] = {
      {"model-Q4_K_M.gguf", "GGUF files are not supported"},
      {"pytorch_model-00001-of-00002.bin", ".bin and .pth files are not supported"},
      {"consolidated.safetensors", "Mistral's own format"},
      {"adapter_model.safetensors", "an adapter is not a whole model"},
      {kShard, "the index that belongs to its shards"},
      {"model.safetensors.crdownload", "a download has not finished"}};
  for (const auto& [file, text] : formats) {
    const ScratchFolder folder;
    for (const char* name : {file, "._model.safetensors", "training_args.bin"}) {
      folder.Write(name, "");
    }
    ExpectFailure(Generate(folder.path()), 1, text);
    folder.Write("config.json", Bytes("config.json"));
    ExpectFailure(Generate(folder.path(), {"--prompt-ids", "1"}), 1, text);
  }
  ExpectFailure(Generate(tiny_.Write("model.gguf", "")), 1, "GGUF files are not supported");
  ExpectFailure(Generate(tiny_ / kShard), 1, "give the folder");
}

TEST_F(ToolFiles, AFullDiskFailsEveryKindOfOutput) {
  const int full = open("/dev/full", O_WRONLY | O_CLOEXEC);
  ASSERT_GE(full, 0);
  const std::string requests = tiny_.Write("in", R"({"prompt": "a", "max_tokens": 1})");
  for (const Arguments& command :
       {Command("generate", {"--prompt-ids", prompt_}),
        Command("generate", {"--requests", requests}), Command("perplexity", {"--text", "abc"})}) {
    ExpectFailure(RunProgram(command, full), 1, "cannot write the output: No space left on device");
  }
  close(full);
}

TEST_F(ToolFiles, InputsBeyondTheLimitsAreRefusedInLittleMemory) {
  const auto expect_refused = [&](const char* flag, const std::string& path, const char* text) {
    const Outcome outcome = Generate(tiny_.path(), {flag, path});
    EXPECT_EQ(outcome.exit_status, 1);
    EXPECT_THAT(outcome.err, testing::HasSubstr(text));
  };
  constexpr size_t kPromptLimit = size_t{16} << 20;
  expect_refused("--prompt-file", Sparse("in", "a", kPromptLimit + 1), "limit of 16777216 bytes");
  expect_refused("--prompt-file", "/dev/zero", "limit of 16777216 bytes");
  expect_refused("--requests", tiny_ / "in",
                 "line 1: the request is longer than the limit of 16777216");
  expect_refused("--requests", Sparse("in", "{", size_t{1} << 32), "limit of 268435456 bytes");
  expect_refused("--requests", tiny_.Write("in", Repeated("{}\n", 1'000'001)),
                 "limit of 1000000 requests");
  const std::string line = Json{{"prompt_file", Sparse("prompt", "a", kPromptLimit)}}.dump() + "\n";
  expect_refused("--requests", tiny_.Write("in", Repeated(line, 99)), "split it before line 16");
  // Before the weights are read.
  fs::remove(tiny_ / kShard);
  expect_refused("--prompt", std::string(256, 'a'),
                 "256 tokens leaves no room in max_context of 256");
  for (const char* piece : {"a", " ", "1", "a ", "<s>"}) {
    const std::string text = Repeated(piece, kPromptLimit / std::strlen(piece));
    expect_refused("--prompt-file", tiny_.Write("in", text), "over 512 tokens leaves no room");
  }
}

TEST_F(ToolFiles, CheckpointsBeyondTheLimitsAreRefusedInLittleMemory) {
  const auto expect_refused = [&](const std::string& text) {
    ExpectFailure(Generate(tiny_.path(), {"--prompt-ids", "1"}), 1, text);
  };
  const auto header_of = [](uint64_t length, const std::string& text) {
    return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + text;
  };
  Sparse(kShard, header_of(100'000'001, "{"), size_t{1} << 32);
  expect_refused("the header has 100000001 bytes, more than the limit of 100000000");
  tiny_.Write(kShard, header_of(1 << 20, std::string(1 << 20, '[')));
  expect_refused("header: JSON is nested more than 64 levels deep");
  Sparse("config.json", "{", size_t{1} << 32);
  expect_refused("config.json is longer than the limit of 100000000 bytes");
  // All of these would take 600 MB.
  tiny_.Write("config.json", "{\"a\": [" + Repeated("{},", 8'000'000));
  expect_refused("config.json: JSON has more than the limit of 2097152 values");
  // Even those within the limit would not fit.
  std::string keys = "{";
  for (int key = 0; key < 2'200'000; ++key) {
    absl::StrAppend(&keys, "\"", absl::Dec(key, absl::kZeroPad20), R"(": "sixteen letters!",)");
  }
  tiny_.Write("config.json", keys);
  expect_refused("config.json: JSON has more than the limit of 2097152 values");
}

}  // namespace
}  // namespace reprise::test
