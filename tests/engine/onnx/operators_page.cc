// Prints docs/operators.md.

#include <iostream>

#include "engine/onnx/operators.h"

int main() { std::cout << inferd::importer::OperatorsPage(); }
