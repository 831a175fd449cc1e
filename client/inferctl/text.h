// Figures and tables for people to read.

#ifndef INFERD_CLIENT_INFERCTL_TEXT_H_
#define INFERD_CLIENT_INFERCTL_TEXT_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace inferd::client {

// At least three significant digits, and never an exponent: "0.0412", "13.2", "11000".
std::string Figure(double value);
// "97.5 MiB".
std::string ByteSize(uint64_t bytes);

// Blanks control characters, so that a server's text cannot drive the terminal.
std::string Printable(std::string_view text);

// The first row is the heading.
using Table = std::vector<std::vector<std::string>>;

// Columns of numbers are aligned to the right.
std::string TableText(const Table& table);

}  // namespace inferd::client

#endif  // INFERD_CLIENT_INFERCTL_TEXT_H_
