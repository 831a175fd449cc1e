# `cmake --install`: the programs, and the client library with its CMake package.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(headers ${CMAKE_INSTALL_INCLUDEDIR}/inferd)
set(package ${CMAKE_INSTALL_LIBDIR}/cmake/inferd)

if(TARGET inferd)
  install(TARGETS inferd)
endif()
install(TARGETS inferctl)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE ${PROJECT_SOURCE_DIR}/NOTICE TYPE DOC)

set_target_properties(inferd_client PROPERTIES EXPORT_NAME client)
target_compile_features(inferd_client PUBLIC cxx_std_23)
install(TARGETS inferd_client inferd_message_proto inferd_config_proto
        EXPORT inferd-targets INCLUDES DESTINATION ${headers})
install(FILES client.h endpoint.h messages.h tensor.h DESTINATION ${headers}/client)

install(EXPORT inferd-targets NAMESPACE inferd:: DESTINATION ${package})
write_basic_package_version_file(inferd-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES package/inferd-config.cmake package/Findnghttp2.cmake
              ${CMAKE_CURRENT_BINARY_DIR}/inferd-config-version.cmake DESTINATION ${package})
