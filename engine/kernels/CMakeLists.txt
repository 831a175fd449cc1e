add_subdirectory(math)

inferd_library(inferd_kernels
  SOURCES
    attention.cc
    collective.cc
    elementwise.cc
    emitter.cc
    generate.cc
    matmul.cc
    matmul_tilings.cc
    memory_access.cc
    product.cc
    reduce.cc
    scan.cc
    scatter.cc
    sort.cc
    units/cooperative_matrix_unit.cc
    units/fma_unit.cc
    units/mma_sync_unit.cc
    units/portable_unit.cc
    units/ptx.cc
    units/ptx_stand_ins.cc
    units/ptx_unit.cc
    units/unit.cc
    units/wgmma_unit.cc
    writer.cc
  DEPS inferd_device inferd_passes inferd_scalar_math)
