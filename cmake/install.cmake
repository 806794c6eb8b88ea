# What `cmake --install` puts under a prefix, and the .deb of that. A wheel takes only `runtime`.
include(CMakePackageConfigHelpers)

install(TARGETS samewise COMPONENT runtime)
install(TARGETS library EXPORT samewise COMPONENT runtime)
install(FILES include/samewise.h TYPE INCLUDE)
install(FILES packaging/samewise.service DESTINATION lib/systemd/system)
install(FILES README.md LICENSE TYPE DOC)
install(DIRECTORY docs examples TYPE DOC USE_SOURCE_PERMISSIONS PATTERN __pycache__ EXCLUDE)

set(cmake_folder ${CMAKE_INSTALL_LIBDIR}/cmake/samewise)
install(EXPORT samewise NAMESPACE samewise:: FILE samewise-config.cmake DESTINATION ${cmake_folder})
write_basic_package_version_file(samewise-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/samewise-config-version.cmake DESTINATION ${cmake_folder})

# It goes by its own place, since the prefix may be chosen at installation.
file(RELATIVE_PATH headers_from_library ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(packaging/samewise.pc.in samewise.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/samewise.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The samewise project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "language model server whose answers are reproducible")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
    "Serves Hugging Face models behind vLLM's interface. The package has the\nprogram, a systemd unit, and the C library with its header.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
set(CPACK_DEBIAN_PACKAGE_DEPENDS ca-certificates)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS ffmpeg)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "openmpi-bin, libucx0")
include(CPack)
