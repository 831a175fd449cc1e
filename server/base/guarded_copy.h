// Copies that survive a client truncating the shared memory under them.

#ifndef INFERD_SERVER_BASE_GUARDED_COPY_H_
#define INFERD_SERVER_BASE_GUARDED_COPY_H_

#include <cstddef>

namespace inferd::server {

// Installs the SIGBUS handler that GuardedCopy() needs. Call it whenever a client's memory is
// mapped, since a driver may have installed its own meanwhile. Other faults go to that one.
void ArmGuardedCopies();

// As memcpy. False, with part of the bytes copied, if a mapped file has no pages for the range.
[[nodiscard]] bool GuardedCopy(std::byte* to, const std::byte* from, size_t bytes);

}  // namespace inferd::server

#endif  // INFERD_SERVER_BASE_GUARDED_COPY_H_
