// What the sanitizers must know about the prebuilt libraries. It is linked into every program of
// their presets.

extern "C" {

// Abseil's and protobuf's headers poison spare capacity, which their prebuilt halves then hand out.
const char* __asan_default_options() { return "allow_user_poisoning=0"; }

const char* __lsan_default_options() { return "print_suppressions=0"; }
const char* __ubsan_default_options() { return "print_stacktrace=1"; }

// Mesa's compiler never frees the first, PoCL's the second, nor the validation layer the third. The
// last is meant, but the prebuilt absl::IgnoreLeak() does nothing.
const char* __lsan_default_suppressions() {
  return "leak:createIntelJITEventListener\n"
         "leak:pocl::ParallelRegion\n"
         "leak:libVkLayer_khronos_validation.so\n"
         "leak:inferd::Stream::~Stream\n";
}

// A Status's count of references is lowered where ThreadSanitizer cannot see it, so freeing one
// looks like a race with its other owners.
const char* __tsan_default_suppressions() {
  return "race:absl::*::Status::Unref\n"
         "race:absl::*::StatusRep::Unref\n";
}
}
