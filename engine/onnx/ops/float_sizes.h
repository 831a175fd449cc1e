#ifndef INFERD_ENGINE_ONNX_OPS_FLOAT_SIZES_H_
#define INFERD_ENGINE_ONNX_OPS_FLOAT_SIZES_H_

#include "engine/graph/dtype.h"
#include "engine/onnx/array.h"

namespace inferd::importer {

// x.Cast(dtype). Exporters compute sizes in floats, as in int(floor(float(height) * 0.5)). Where
// that arithmetic is exact, the result is written in the symbols, and so needs no read-back.
Array CastKeepingSizes(const Array& x, DType dtype);

}  // namespace inferd::importer

#endif  // INFERD_ENGINE_ONNX_OPS_FLOAT_SIZES_H_
