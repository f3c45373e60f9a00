#include "decode/checkpoint/safetensors.h"

#include <sys/stat.h>

#include "checkpoint/scratch_folder.h"
#include "support/test_support.h"

namespace reprise::decode {
namespace {

using test::ValueOf;

std::string Safetensors(const std::string& members, const std::string& data) {
  const std::string header = "{" + members + "}  ";
  std::string length;
  for (int i = 0; i < 8; ++i) length += static_cast<char>(header.size() >> (8 * i));
  return length + header + data;
}

std::string Member(const std::string& name, const std::string& type, const std::string& shape,
                   const std::string& offsets) {
  return absl::StrCat("\"", name, R"(":{"dtype":")", type, R"(","shape":[)", shape,
                      R"(],"data_offsets":[)", offsets, "]}");
}

std::string BytesOf(const Checkpoint& checkpoint, const std::string& name) {
  const StoredTensor tensor = ValueOf(checkpoint.Find(name));
  std::string bytes(tensor.bytes, '\0');
  EXPECT_OK(checkpoint.Read(tensor, 0, bytes.size(), bytes.data()));
  return bytes;
}

class CheckpointTest : public testing::Test {
 protected:
  absl::StatusOr<Checkpoint> Open() const { return Checkpoint::Open(folder_.path()); }
  absl::StatusOr<Checkpoint> OpenSingle(const std::string& bytes) const {
    folder_.Write(kWeightsFile, bytes);
    return Open();
  }
  absl::StatusOr<Checkpoint> OpenSharded(const std::string& weight_map) const {
    folder_.Write(kWeightsIndexFile, R"({"weight_map":{)" + weight_map + "}}");
    return Open();
  }

  test::ScratchFolder folder_;
  const std::string one_tensor_ = Safetensors(Member("w", "F32", "2", "0,8"), "abcdefgh");
};

TEST_F(CheckpointTest, FindsAndReadsTensors) {
  const Checkpoint checkpoint = ValueOf(OpenSingle(Safetensors(
      R"("__metadata__":{"format":"pt"},)" + Member("w", "BF16", "2,3", "6,18") + "," +
          Member("scalar", "F32", "", "0,4") + "," + Member("empty", "F16", "0,9", "4,4") + "," +
          Member("mask", "BOOL", "2", "4,6"),
      "1234mmabcdefghijkl")));
  EXPECT_THAT(checkpoint.Names(), testing::ElementsAre("empty", "mask", "scalar", "w"));
  const StoredTensor w = ValueOf(checkpoint.Find("w"));
  EXPECT_EQ(w.dtype, DType::kBf16);
  EXPECT_THAT(w.shape, testing::ElementsAre(2, 3));
  EXPECT_EQ(BytesOf(checkpoint, "scalar"), "1234");
  EXPECT_EQ(BytesOf(checkpoint, "empty"), "");

  std::string part(3, '\0');
  EXPECT_OK(checkpoint.Read(w, 9, 3, part.data()));
  EXPECT_EQ(part, "jkl");
  EXPECT_ERROR(checkpoint.Read(w, 10, 3, part.data()), Code::kInvalidArgument, "outside");
  EXPECT_ERROR(checkpoint.Read(w, SIZE_MAX, 3, part.data()), Code::kInvalidArgument, "outside");

  EXPECT_TRUE(checkpoint.Contains("mask"));
  EXPECT_ERROR(checkpoint.Find("mask"), Code::kUnsupported, "BOOL");
  EXPECT_ERROR(checkpoint.Find("other"), Code::kNotFound, "\"other\"");
}

TEST_F(CheckpointTest, ReadsPastFourGibibytes) {
  const std::string header = Safetensors(Member("big", "U8", "4294967296", "0,4294967296") + "," +
                                             Member("w", "F32", "1", "4294967296,4294967300"),
                                         "");
  const std::string path = folder_.Write(kWeightsFile, header);
  std::filesystem::resize_file(path, header.size() + (uint64_t{1} << 32));  // Sparse.
  std::ofstream(path, std::ios::app) << "last";
  EXPECT_EQ(BytesOf(ValueOf(Open()), "w"), "last");
}

TEST_F(CheckpointTest, NamesWhatIsWrongWithAHeader) {
  const std::string data(8, 'x');
  const std::string first = Member("v", "F32", "1", "0,4") + ",";
  const std::pair<std::string, std::string> cases[] = {
      {"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"},
      {"<!DOCTYPE html><html></html>", "not a safetensors file"},
      {std::string("PK\3\4") + std::string(64, '\0'), "save_pretrained"},
      {std::string("\x80\x02\x8a\n") + std::string(64, 'x'), "save_pretrained"},
      {std::string("GGUF\3\0\0\0{\0", 10), "GGUF files are not supported"},
      {std::string(64, '\0'), "not a safetensors file"},
      {Safetensors("\"w\":", data), "header: invalid JSON"},
      {Safetensors("\"w\":3", data), "tensor \"w\": \"dtype\" is missing"},
      {Safetensors(Member("w", "F32", "3", "0,8"), data), "needs 12 bytes"},
      {Safetensors(Member("w", "F32", "-2,-1", "0,8"), data), "negative"},
      {Safetensors(Member("w", "F32", "4611686018427387906", "0,8"), data), "too large"},
      {Safetensors(Member("w", "F32", "2", "8,0"), data), "not a byte range"},
      {Safetensors(Member("w", "F32", "2", "-4,4"), data), "not a byte range"},
      {Safetensors(Member("w", "F32", "2", "0"), data), "not a byte range"},
      {Safetensors(Member("w", "F4", "2", "0,9223372036854775807"), data), "cut off"},
      {Safetensors(first + Member("w", "F32", "1", "2,6"), data), "overlaps"},
      {Safetensors(first + Member("w", "F16", "1", "6,8"), data), "gap"},
      {one_tensor_ + "more", "4 bytes follow"},
  };
  for (const auto& [bytes, message] : cases) {
    EXPECT_ERROR(OpenSingle(bytes), Code::kBadFile, message);
  }
}

TEST_F(CheckpointTest, RefusesAFileCutOffAnywhere) {
  for (size_t length = 0; length < one_tensor_.size(); ++length) {
    EXPECT_ERROR(OpenSingle(one_tensor_.substr(0, length)), Code::kBadFile,
                 "model.safetensors: the file is cut off");
  }
}

TEST_F(CheckpointTest, AFileThatShrinksIsAnError) {
  const Checkpoint checkpoint = ValueOf(OpenSingle(one_tensor_));
  std::filesystem::resize_file(folder_ / kWeightsFile, one_tensor_.size() - 1);
  std::string bytes(8, '\0');
  EXPECT_ERROR(checkpoint.Read(ValueOf(checkpoint.Find("w")), 0, 8, bytes.data()), Code::kBadFile,
               "became shorter");
}

TEST_F(CheckpointTest, ReadsShardsThroughLinksAndTrustsTheIndex) {
  const test::ScratchFolder blobs;
  std::filesystem::create_symlink(blobs.Write("blob", one_tensor_), folder_ / "b.safetensors");
  folder_.Write("a.safetensors",
                Safetensors(Member("v", "F32", "1", "0,4") + "," + Member("w", "F32", "1", "4,8"),
                            "1234old!"));
  const Checkpoint checkpoint =
      ValueOf(OpenSharded(R"("v":"a.safetensors","w":"./b.safetensors")"));
  EXPECT_EQ(BytesOf(checkpoint, "v"), "1234");
  EXPECT_EQ(BytesOf(checkpoint, "w"), "abcdefgh");
}

TEST_F(CheckpointTest, NamesWhatIsWrongWithAnIndex) {
  folder_.Write("a", one_tensor_);
  EXPECT_ERROR(OpenSharded(R"("w":"a","v":"b")"), Code::kNotFound, "shard \"b\", which is missing");
  EXPECT_ERROR(OpenSharded(R"("w":"a","v":"a")"), Code::kBadFile, "places tensor \"v\" in \"a\"");
  EXPECT_ERROR(OpenSharded(""), Code::kBadFile, "lists no tensors");
  for (const std::string& shard :
       {std::string("../a"), std::string("./../a"), std::string(".//a"), std::string("x/../../a"),
        folder_ / "a", std::string("a\\u0000b"), std::string()}) {
    EXPECT_ERROR(OpenSharded(R"("w":")" + shard + "\""), Code::kBadFile, "not inside");
  }
}

TEST_F(CheckpointTest, AnotherNameForTheWeightsStaysInTheFolder) {
  folder_.Write("outer.safetensors", one_tensor_);
  folder_.Write("inner/other", one_tensor_);
  EXPECT_OK(Checkpoint::Open(folder_.path(), "outer"));
  for (const std::string& stem :
       {std::string("../outer"), folder_ / "outer", std::string("other\0", 6)}) {
    EXPECT_ERROR(Checkpoint::Open(folder_ / "inner", stem), Code::kNotFound, "has no model");
  }
}

TEST_F(CheckpointTest, IndicesMayHaveEitherWidth) {
  const int32_t words[] = {7, 9, 7, 0, 9, 0, 7, 0, 9, 1};
  const Checkpoint checkpoint = ValueOf(OpenSingle(
      Safetensors(Member("narrow", "I32", "2", "0,8") + "," + Member("wide", "I64", "2", "8,24") +
                      "," + Member("far", "I64", "2", "24,40"),
                  {reinterpret_cast<const char*>(words), sizeof(words)})));
  EXPECT_THAT(ValueOf(checkpoint.ReadIndices("narrow", 2)), testing::ElementsAre(7, 9));
  EXPECT_THAT(ValueOf(checkpoint.ReadIndices("wide", 2)), testing::ElementsAre(7, 9));
  EXPECT_ERROR(checkpoint.ReadIndices("far", 2), Code::kBadFile, "element 1 of tensor \"far\"");
  EXPECT_ERROR(checkpoint.ReadIndices("wide", 4), Code::kBadFile, "must be [4]");
}

TEST_F(CheckpointTest, SaysWhatAFolderHoldsInstead) {
  EXPECT_ERROR(Checkpoint::Open(folder_ / "absent"), Code::kNotFound, "cannot read folder");
  EXPECT_ERROR(Open(), Code::kNotFound, "has no model.safetensors");
  folder_.Write("pytorch_model.bin", "");
  EXPECT_ERROR(Open(), Code::kNotFound, "save_pretrained");
  folder_.Write("model.GGUF", "");
  EXPECT_ERROR(Open(), Code::kNotFound, "GGUF");
  ASSERT_EQ(mkfifo((folder_ / kWeightsFile).c_str(), 0600), 0);
  EXPECT_ERROR(Open(), Code::kBadFile, "not a regular file");
}

}  // namespace
}  // namespace reprise::decode
