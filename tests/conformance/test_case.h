// A folder in ONNX's test layout: model.onnx, test_data_set_N/{input,output}_K.pb, and optionally
// a case.json with a `tolerance` and a claim about the `batch`.

#ifndef INFERD_TESTS_CONFORMANCE_TEST_CASE_H_
#define INFERD_TESTS_CONFORMANCE_TEST_CASE_H_

#include <filesystem>
#include <string>
#include <string_view>

#include "tests/conformance/subject.h"

namespace inferd {

struct Verdict {
  enum Kind {
    kPassed,
    kInexact,  // Outside ONNX's element-wise tolerance, but with a relative L2 error under 1e-5.
    kRefused,  // An error that blames the model or the request.
    kWrong,    // Anything else.
  };
  Kind kind = kPassed;
  std::string detail;
};

std::string_view KindName(Verdict::Kind kind);

// Runs every data set on one loaded model. With a case.json, outputs are judged by their relative
// L2 error; without, element by element as ONNX's own runner does.
Verdict RunCase(const std::filesystem::path& folder, const Loader& load);

}  // namespace inferd

#endif  // INFERD_TESTS_CONFORMANCE_TEST_CASE_H_
