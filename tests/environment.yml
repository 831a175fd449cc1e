# Python for the tests, and the linters. `make` creates it under build/tools.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - pip
  - clang-tools=22.1.0
  - clang-format=22.1.0
  - clang-22=22.1.0  # Holds the compiler's own headers, which clang-tidy needs.
